const frames = [...document.querySelectorAll("#frames > div")];
const slider = document.getElementById("slider");

function turn(to) {
  slider.value = to;
  frames.forEach((frame, index) => { frame.hidden = index !== slider.valueAsNumber; });
  document.getElementById("place").textContent = `${slider.valueAsNumber + 1} of ${frames.length}`;
}

if (slider) {
  slider.oninput = () => turn(slider.value);
  document.getElementById("back").onclick = () => turn(slider.valueAsNumber - 1);
  document.getElementById("next").onclick = () => turn(slider.valueAsNumber + 1);
  turn(0);
}
