// The filter hides the rows, findings and reasons that lack its words. A link opens its finding.
const filter = document.querySelector("#filter"), failedOnly = document.querySelector("#failed");

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const item of document.querySelectorAll("[data-words]")) {
    const matches = words.every(word => item.dataset.words.includes(word));
    item.hidden = !matches || (failedOnly.checked && !item.hasAttribute("data-failed"));
  }
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.tagName === "DETAILS") [target.open, target.hidden] = [true, false];
}

addEventListener("input", applyFilter);
addEventListener("hashchange", openTarget);
addEventListener("pageshow", () => { applyFilter(); openTarget(); });
