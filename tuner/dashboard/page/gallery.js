// The plots in one container, by name. Each keeps its element for as long as it is wanted.

import { fill } from "tuner/dom.js";
import { Plot } from "tuner/plot.js";

export class Gallery {
  constructor(container, options = {}) {
    Object.assign(this, { container, options, plots: new Map() });
  }

  /** Each of `wanted` is { name, title, build }, and perhaps options of its own. */
  show(wanted) {
    for (const [name, plot] of this.plots) {
      if (wanted.some((each) => each.name === name)) continue;
      plot.remove();
      this.plots.delete(name);
    }
    let before = null;
    for (const { name, title, build, ...options } of wanted) {
      if (!this.plots.has(name)) {
        this.plots.set(name, new Plot(name, title, { ...this.options, ...options }));
        if (before) before.after(this.plots.get(name).card);
        else this.container.prepend(this.plots.get(name).card);
      }
      const plot = this.plots.get(name);
      fill(plot.title, title);
      plot.show(build);
      before = plot.card;
    }
  }
}
