// The ticks travel in the address, so they outlast a turn of the page and a reload.
const command = document.getElementById("command");
const carried = decodeURIComponent(location.hash.slice(1)).split(",");
const ticked = new Set(carried.filter((name) => /^[\p{L}\p{N}][\p{L}\p{N}\p{M}-]*\/\d+$/u.test(name)));

function show() {
  const names = [...ticked];
  command.textContent = names.length ? `${command.dataset.start} ${names.join(" ")}` : "";
  for (const link of document.querySelectorAll("a")) link.hash = names.join(",");
  history.replaceState(null, "", `#${names.join(",")}`);
}

for (const box of document.querySelectorAll("input")) box.checked = ticked.has(box.value);
document.addEventListener("change", ({ target }) => {
  if (target.checked) ticked.add(target.value);
  else ticked.delete(target.value);
  show();
});
show();
