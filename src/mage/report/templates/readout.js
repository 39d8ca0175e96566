// A chart's values, where it is pointed at or, with the keyboard, stepped through.
"use strict";

function nearest(items, at, position) {
  return items.reduce((best, item) => (Math.abs(position(item) - at) < Math.abs(position(best) - at) ? item : best));
}

// A line that ended, or has not begun, has no value there.
function reaches({ points }, at) {
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const slack = (last - first) / Math.max(1, points.length - 1);
  return first - slack <= at && at <= last + slack;
}

for (const plot of document.querySelectorAll(".plot")) {
  const lines = JSON.parse(plot.dataset.lines);
  const stops = [...new Map(lines.flatMap((line) => line.points)).entries()].sort(([a], [b]) => a - b);
  const [cursor, readout] = [plot.querySelector(".cursor"), plot.querySelector(".readout")];
  let index = stops.length - 1;
  if (!stops.length) continue;

  const show = (wanted) => {
    index = Math.max(0, Math.min(stops.length - 1, wanted));
    const [at, heading] = stops[index];
    const values = lines.filter((line) => reaches(line, at)).map((line) => {
      const mark = element("i", "");
      mark.style.color = line.colour;
      const value = nearest(line.points, at, ([position]) => position)[2];
      return element("p", "", element("span", "key", mark, line.name), element("b", "", value));
    });
    readout.replaceChildren(element("p", "note", `${plot.dataset.axis} ${heading}`), ...values);
    readout.classList.toggle("left", at < 0.5);
    cursor.style.left = `${100 * at}%`;
    cursor.hidden = readout.hidden = false;
  };
  const hide = () => (cursor.hidden = readout.hidden = true);
  const point = (event) => {
    const box = plot.getBoundingClientRect();
    show(stops.indexOf(nearest(stops, (event.clientX - box.left) / box.width, ([position]) => position)));
  };

  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("pointerleave", () => plot.matches(":focus") || hide());
  plot.addEventListener("focus", () => show(index));
  plot.addEventListener("blur", hide);
  plot.addEventListener("keydown", (event) => {
    const wanted = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: stops.length }[event.key];
    if (event.key === "Escape") hide();
    if (wanted === undefined) return;
    event.preventDefault();
    show(wanted);
  });
}
