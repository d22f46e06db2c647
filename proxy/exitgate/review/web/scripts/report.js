// A report has no server, so its rows are filtered here, as `newest` in queries.py does for the live page.

const facts = new Map(all(".request").map((row) => [row, JSON.parse(row.dataset.facts)]));

// A pasted URL loses its query, since the log has no query values.
const searchWords = (text) => text.toLowerCase().split(/\s+/).map((word) => word.replace(/(:\/\/[^?#]*)[?#].*/, "$1"));

function matches(request, wanted) {
  return wanted.every(([name, value]) => {
    if (name === "text") return searchWords(value).every((word) => request.text.includes(word));
    if (name === "since") return request.at >= value;
    if (name === "until") return request.at < value;
    return [request[name]].flat().map(String).includes(value);
  });
}

function drawReport() {
  const wanted = FILTERS.map((name) => [name, chosen(name)]).filter(([, value]) => value);
  let found = 0;
  let quiet = 0;
  for (const [row, request] of facts) {
    const fits = matches(request, wanted);
    const counted = fits && request.quiet && !chosen("quiet");
    row.hidden = !fits || counted;
    found += fits;
    quiet += counted;
  }
  one("#none").hidden = found > 0;
  one("#quiet").hidden = !quiet;
  setText(one("#quiet b"), quiet.toLocaleString("en"));
  const stories = all("[data-job]");
  const told = stories.find((story) => JSON.parse(story.dataset.job) === chosen("job"));
  for (const story of stories) story.classList.toggle("folded", story !== told);
  one("#no-story").hidden = !chosen("job") || Boolean(told);
  drawControls();
  draw();
}

addEventListener("hashchange", drawReport);
drawReport();
one(".request[open], [data-job]:not(.folded)")?.scrollIntoView();
