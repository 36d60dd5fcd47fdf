// Paints the marks behind the leading ones on a canvas. As SVG elements, thousands would take seconds.

import { colourOf, inLayers, SYMBOLS } from "tuner/marks.js";

const DASHES = { dot: [2, 3], dash: [7, 5] };

/** `area` is the part of the canvas that the axes span, and `toX` and `toY` give a position's pixel. */
export function paintCrowd(canvas, { width, height, area, toX, toY }, lines, dots) {
  const density = lines.length || dots.length ? devicePixelRatio : 0;
  Object.assign(canvas, { width: width * density, height: height * density });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(density, density);
  context.rect(area.left, area.top, area.width, area.height);
  context.clip();
  for (const [look, group] of inLayers(lines)) {
    Object.assign(context, { strokeStyle: colourOf(look.colour), lineWidth: look.width < 2 ? 1 : look.width });
    context.setLineDash(DASHES[look.dash] ?? []);
    for (const line of group) {
      context.beginPath();
      for (const [index, x] of line.x.entries()) {
        const isJoined = index > 0 && line.y[index - 1] !== null;
        if (line.y[index] !== null) context[isJoined ? "lineTo" : "moveTo"](toX(x), toY(line.y[index]));
      }
      context.stroke();
    }
  }
  context.setLineDash([]);
  context.lineWidth = 1;
  for (const [look, group] of inLayers(dots)) {
    context.fillStyle = context.strokeStyle = colourOf(look.colour);
    const size = Math.round(look.size * 0.6);
    const painted = new Set();
    for (const dot of group) {
      const [x, y] = [Math.round(toX(dot.xAt) - size / 2), Math.round(toY(dot.yAt) - size / 2)];
      const cell = (x >> 1) * 4096 + (y >> 1);
      if (painted.has(cell)) continue;
      painted.add(cell);
      const [symbol, character] = SYMBOLS[dot.trial.outcome];
      if (look.colour === "wrong") context.fillText(character, x - 2, y + size + 1);
      else if (symbol.endsWith("open")) context.strokeRect(x - 0.5, y - 0.5, size + 1, size + 1);
      else context.fillRect(x, y, size, size);
    }
  }
}
