// Starts the page that the file, or the address, is for.

import { fill } from "tuner/dom.js";
import { showComparison, showList } from "tuner/experiments.js";
import { Explorer } from "tuner/explorer.js";
import { header } from "tuner/pieces.js";
import { keepToken, Report, Server } from "tuner/source.js";

const main = document.querySelector("main");
const content = JSON.parse(document.querySelector("#content").textContent);
const search = new URLSearchParams(location.search);

function explore(source, report) {
  let explorer = null;
  source.follow(
    (update) => {
      explorer ??= new Explorer(main, source, report);
      return explorer.onUpdate(update);
    },
    (insights) => explorer.onInsights(insights),
  );
}

if (content.kind === "experiment") explore(new Report(content), content);
else if (content.kind === "comparison") showComparison(main, content);
else {
  keepToken(content.has_token);
  fill(main.querySelector("header"), header("Reading…"));
  if (search.has("compare")) showComparison(main);
  else if (content.is_folder && !search.has("experiment")) showList(main);
  else explore(new Server());
}
