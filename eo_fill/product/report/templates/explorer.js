// Colours each month's grey preview with an SVG filter. A canvas would not do: a page that is
// opened from a folder may not read a picture's pixels.
const read = (element) => JSON.parse(element.textContent);
const { panels, colours } = read(document.getElementById("colours"));
const root = /\/report-[0-9a-f]{16}\.html$/.test(location.pathname) ? "../" : "";
const address = (month) => root + month.picture.split("/").map(encodeURIComponent).join("/");

for (const explorer of document.querySelectorAll(".explorer")) {
  const { months, scales } = read(explorer.querySelector("script"));
  const slider = explorer.querySelector("input[type=range]");
  const picture = explorer.querySelector("img");
  const [stretch, paint] = explorer.querySelectorAll("feComponentTransfer");

  const colour = (month, panel) => {
    const [low, high] = scales[panel];
    const [darkest, lightest] = month.ranges[panels.indexOf(panel)];
    const isFlags = panel === "flags";
    for (const channel of stretch.children) {
      // The lightest grey is 254, since 255 is clear.
      channel.setAttribute("slope", isFlags ? 1 : (((lightest - darkest) / (high - low)) * 255) / 254);
      channel.setAttribute("intercept", (darkest - low) / (high - low));
    }
    [...paint.children].forEach((channel, at) => {
      const part = (hex) => parseInt(hex.slice(1 + 2 * at, 3 + 2 * at), 16) / 255;
      channel.setAttribute("type", isFlags ? "discrete" : "table");
      channel.setAttribute("tableValues", colours[panel].map(part).join(" "));
    });
  };

  const show = async () => {
    const month = months[slider.value];
    const next = new Image();
    next.src = address(month);
    const isLoaded = await next.decode().then(() => true, () => false);
    if (month !== months[slider.value]) return; // the slider has moved on
    const panel = explorer.querySelector("input[type=radio]:checked").value;
    colour(month, panel);
    picture.src = next.src;
    picture.hidden = !isLoaded;
    picture.style.top = `${-100 * panels.indexOf(panel)}%`;
    picture.alt = `Map of ${panel} in ${month.month}`;
    slider.ariaValueText = month.month;
    explorer.querySelector("output").value = isLoaded
      ? `${month.month}, ${month.filled}% filled`
      : `${month.month}: its map was not found. Keep this page in the product's folder.`;
    for (const key of explorer.querySelectorAll("[data-panel]")) key.hidden = key.dataset.panel !== panel;
  };

  explorer.addEventListener("input", show);
  show();
}
