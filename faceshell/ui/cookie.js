// A visitor's files are served only with their cookie, and two kinds of request would go without it.

// The splat viewer leaves it out.
window.fetch = ((fetch) => (url, options) =>
  fetch(url, options?.credentials === "omit" ? { ...options, credentials: "same-origin" } : options))(window.fetch);

// In another site's frame it is partitioned, and Chromium sends no such cookie with a download.
document.addEventListener("click", async (event) => {
  const link = event.target.closest?.("a[download]");
  if (window === window.top || !link?.href.startsWith(location.origin)) return;
  event.preventDefault();
  const response = await fetch(link.href);
  if (!response.ok) return alert((await response.json()).detail);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}, true);
