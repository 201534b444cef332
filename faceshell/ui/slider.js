// Gradio's before-and-after slider moves only by dragging. This lets it take the focus, and has the arrow keys drag it.
(() => {
  const STEP = 0.1; // of its width
  const WAYS = { ArrowLeft: -1, ArrowRight: 1 };

  new MutationObserver(() => {
    const handle = document.querySelector("#compare [data-testid=slider]:not([tabindex])");
    if (!handle) return;
    const label = "Before and after. The left and right arrows move the line between them.";
    Object.assign(handle, { tabIndex: 0, role: "group", ariaLabel: label, onkeydown: drag });
  }).observe(document.documentElement, { childList: true, subtree: true });

  function drag(event) {
    if (!(event.key in WAYS)) return;
    event.preventDefault();
    const { left, width, y } = this.getBoundingClientRect(), x = left + width / 2;
    const to = x + WAYS[event.key] * STEP * this.parentElement.clientWidth;
    for (const [type, clientX] of [["mousedown", x], ["mousemove", to], ["mouseup", to]])
      this.dispatchEvent(new MouseEvent(type, { clientX, clientY: y, bubbles: true, view: window }));
  }
})();
