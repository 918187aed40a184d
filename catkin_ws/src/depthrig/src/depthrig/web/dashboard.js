const SILENCE_MS = 60000;
let audio, paused = false, alarmed = false, silentUntil = 0;

function announce(level, title, detail) {
  $("banner").className = `banner ${level}`;
  show("title", title);
  show("detail", detail);
  document.title = `${title} - depthrig`;
  alarmed = level === "bad";
  if (!alarmed) silentUntil = 0;
}

function beep() {
  const tone = new OscillatorNode(audio, { type: "square", frequency: 880 });
  tone.connect(new GainNode(audio, { gain: 0.4 })).connect(audio.destination);
  tone.frequency.setValueAtTime(660, audio.currentTime + 0.2);
  tone.start();
  tone.stop(audio.currentTime + 0.4);
}

async function act(path, body) {
  try {
    await post(path, body);
    show("error", "");
    return true;
  } catch (error) {
    show("error", error.message);
  }
}

const audible = () => audio?.state === "running";

// Browsers allow sound, and keep the screen lit, only after a touch. Any touch will do.
function stayAwake() {
  (audio ??= new AudioContext()).resume();
  navigator.wakeLock?.request().catch(() => {});
}
document.addEventListener("click", stayAwake);
// The lock ends whenever the page is hidden, as by a glance at a map.
document.addEventListener("visibilitychange", () => audio && !document.hidden && stayAwake());
$("sound").onclick = () => {
  if (alarmed && audible()) silentUntil = Date.now() + SILENCE_MS;
  else setTimeout(beep);
};
$("pause").onclick = () => act(paused ? "/resume" : "/pause");
$("gps").onclick = () => act("/gps");
$("form").onsubmit = async (event) => {
  event.preventDefault();
  if (await act("/city", { name: $("name").value })) $("form").reset();
};

every(500, async () => {
  const status = await get("/status");
  announce(status.level, status.title, status.detail);
  if (!status.rates) return;
  paused = status.paused;
  show("pause", paused ? "Resume" : "Pause");
  show("goal", `Pairs, of ${status.goal.toLocaleString("en")}`);
  show("pairs", status.pairs.toLocaleString("en"));
  show("drive", `${status.drive_pairs.toLocaleString("en")} on this drive`);
  $("progress").value = status.pairs / status.goal;
  show("disk", status.disk_minutes === null ? "-" : `${status.disk_minutes.toLocaleString("en")} min`);
  show("free", `${status.disk_free_gb} GB free`);
  show("city", status.city);
  show("source", status.by_gps ? "City, by GPS" : "City");
  $("gps").hidden = !status.gps_overridden;
  $("model").hidden = !status.model;
  const { abs_rel: error, marked = 0 } = status.model_figures;
  show("caption", "The model's depth" + (error ? `: AbsRel ${error} against the LiDAR, ${marked} frames marked` : ""));
  fill("rates", status.rates);
  fill("drops", status.drops.length ? status.drops : [["None"]]);
}, () => announce("bad", "No collector", "The page has lost the collector. It may not be recording."));

every(300, async () => {
  if (document.hidden) return;
  await picture("overlay", "/overlay.jpg");
  if (!$("model").hidden) await picture("depth", "/model.jpg");
});

every(1000, () => {
  const silenced = Date.now() < silentUntil;
  $("sound").className = audible() ? "" : "off";
  show("sound", !audible() ? "Turn the alarm on" : silenced ? "Silenced" : alarmed ? "Silence 1 min" : "Test the alarm");
  if (alarmed && audible() && !silenced) beep();
});
