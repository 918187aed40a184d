const command = document.getElementById("command");
document.addEventListener("change", () => {
  const names = [...document.querySelectorAll("input:checked")].map((box) => box.value);
  command.textContent = names.length ? `${command.dataset.start} ${names.join(" ")}` : "";
});
