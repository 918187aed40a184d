// The person holds the board metres away, so each verdict is also a tone: high if good, low if not.
let audio = null;
let shown = null;

function tone(hertz) {
  const voice = new OscillatorNode(audio, { frequency: hertz });
  voice.connect(audio.destination);
  voice.start();
  voice.stop(audio.currentTime + 0.2);
}

function banner(headline, detail, level) {
  show("headline", headline);
  show("detail", detail);
  $("banner").className = `banner ${level}`;
}

function place([name, need]) {
  const cell = document.createElement("div");
  cell.textContent = need ? `${name}: ${need} more` : `${name} ✓`;
  cell.className = need ? "" : "filled";
  return cell;
}

async function refresh() {
  const status = await get("/status");
  banner(status.headline, status.detail, status.level);
  $("progress").value = status.progress;
  $("progress").hidden = status.done;
  $("advice").hidden = !status.advice;
  $("finish").disabled = status.done;
  show("advice", status.advice);
  show("stage", `Stage: ${status.stage}`);
  show("count", `${status.taken} of ${status.fewest} views`);
  $("places").replaceChildren(...status.needs.flat().map(place));
  fill("views", status.views);
  fill("figures", status.figures);
  const verdict = `${status.judged} ${status.done}`;
  if (verdict !== shown) {
    if (audio) tone(status.level === "bad" ? 220 : 880);
    await picture("last", "/last.jpg");
    shown = verdict;
  }
  await picture("live", "/live.jpg");
}

$("finish").onclick = () => post("/finish");
$("sound").onclick = () => {
  audio = new AudioContext();
  tone(880);
  $("sound").disabled = true;
};
every(200, refresh, () => banner("Not connected", "The calibration node is not running.", "bad"));
