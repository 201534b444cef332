// Gradio's splat viewer redraws without end, even off screen. Without a GPU that takes both cores from training, and
// freezes the page. So a frame reaches WebGL only when the Gaussians, their order, the camera or the size have changed.
(() => {
  const STILL = 1e-4; // of the camera's matrices, as it glides to a halt
  const SLOW = 200; // ms for a frame
  const getContext = HTMLCanvasElement.prototype.getContext;

  HTMLCanvasElement.prototype.getContext = function (kind, ...options) {
    const gl = getContext.call(this, kind, ...options);
    if (kind === "webgl2" && gl && !Object.hasOwn(gl, "clear")) drawOnChange(this, gl);
    return gl;
  };

  function drawOnChange(canvas, gl) {
    const real = WebGL2RenderingContext.prototype, matrices = new Map();
    let changed = true, order, last = performance.now(), resume = 0;
    const watch = (name, differs) => {
      gl[name] = (...args) => ((changed = differs(...args) || changed), real[name].apply(gl, args));
    };
    watch("texImage2D", () => true);
    watch("bufferData", (_, data) => order !== (order = data));
    watch("uniformMatrix4fv", (place, _, now) => {
      const still = matrices.get(place)?.every((value, at) => Math.abs(value - now[at]) < STILL * (1 + Math.abs(value)));
      return !still && matrices.set(place, [...now]);
    });
    new ResizeObserver(() => (changed = true)).observe(canvas);

    // Its fade-in would need a hundred frames.
    gl.getUniformLocation = (program, name) => (/fade/i.test(name) ? null : real.getUniformLocation.call(gl, program, name));
    gl.clear = () => {}; // it comes with the drawing, so that the last frame stays
    gl.drawArraysInstanced = (...args) => {
      const now = performance.now();
      if (now - last > SLOW) resume = now + Math.min(now - last, 1000); // the camera then glides on undrawn
      last = now;
      if (!changed || now < resume) return;
      changed = false;
      real.clear.call(gl, gl.COLOR_BUFFER_BIT);
      real.drawArraysInstanced.apply(gl, args);
    };
    canvas.tabIndex = 0;
    canvas.setAttribute("aria-label", "The protected head in 3D. Q and E turn it, and R and F tilt it.");
  }
})();
