// Uses the report page as a reader would, and puts the verdict in its title.

// A headless browser under virtual time need not produce frames.
window.requestAnimationFrame = callback => setTimeout(callback);

const MARKUP = "\x3c!--\x3c/script><img src=x onerror=alert(1)>";
const find = selector => document.querySelector(selector);
const text = selector => find(selector).textContent;
const canvas = find("#after canvas");

function check(condition, claim) {
  if (!condition) throw new Error(claim);
}

async function picture() {
  await new Promise(resolve => setTimeout(resolve, 50));
  return canvas.toDataURL();
}

async function checkRedraws(action, claim) {
  const before = await picture();
  action();
  check(before !== await picture(), claim);
}

function search(query) {
  find("#search").value = query;
  find("#search").dispatchEvent(new Event("input"));
}

/** Presses at the middle of the canvas, and lets go `distance` lower. */
function drag(distance) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const send = (type, down) =>
    canvas.dispatchEvent(new PointerEvent(type, { bubbles: true, clientX: left + width / 2, clientY: top + height / 2 + down }));
  send("pointerdown", 0);
  send("pointermove", distance);
  send("pointerup", distance);
}

async function run() {
  check(text("#figures").includes("plain convolutions: 1"), "the summary counts the plain convolution");

  [...document.querySelectorAll("#reasons button")].find(button => button.textContent === MARKUP).click();
  check(text("#details").includes(MARKUP) && find("#details .cause"), "a reason leads to its node");
  check(!find("img"), "names stay text");

  search("no such node");
  check(text("#matches") === "no match", "search says when it finds nothing");
  await checkRedraws(() => search("Sum + Relu"), "search moves to its match");
  check(text("#details h2") === "nchwc.Conv + Sum + Relu", "fusions are shown");
  check(text("#details").includes("Came from"), "a node leads to its origin");

  find("#details").replaceChildren();
  drag(0);
  check(text("#details h2") === "nchwc.Conv + Sum + Relu", "a click selects the node under it");

  await checkRedraws(() => drag(-100), "dragging pans");
  await checkRedraws(() => canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: 100, ctrlKey: true })), "the wheel zooms");
  await checkRedraws(() => find("#after button:last-child").click(), "Fit shows the whole graph");
}

run().then(() => "passed", error => `failed: ${error.message}`).then(verdict => { document.title = verdict; });
