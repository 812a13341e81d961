// The sortable tables with which a page of several runs begins. logger/ranking.h has their data.

// A column is {title, value(row), show(value, row)}, where `show` is optional. The rows start in
// the order given, and one without a value always comes last.
function sortableTable(columns, rows) {
  const text = (value) => (Array.isArray(value) ? `[${value.join(", ")}]` : String(value));
  const cell = (column, row) => {
    const value = column.value(row) ?? null;
    return html("td", {class: column.kind ?? ""},
      value === null ? "–" : (column.show ?? ((v) => visible(text(v))))(value, row));
  };
  const lines = rows.map((row) => [row, html("tr", {}, columns.map((one) => cell(one, row)))]);
  const body = html("tbody", {}, lines.map(([, line]) => line));
  const sort = (column, header) => {
    const direction = header.ariaSort === "ascending" ? -1 : 1;
    const order = (a, b) => {
      if (a === null || b === null) return (a === null) - (b === null);
      if (typeof a === "number" && typeof b === "number") return direction * (a - b);
      return direction * text(a).localeCompare(text(b), "en", {numeric: true});
    };
    const value = ([row]) => column.value(row) ?? null;
    body.append(...[...lines].sort((a, b) => order(value(a), value(b))).map(([, line]) => line));
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  };
  const headers = columns.map((column) => {
    const button = html("button", {}, column.title);
    button.onclick = () => sort(column, button.parentNode);
    return html("th", {scope: "col"}, button);
  });
  headers[0].setAttribute("aria-sort", "ascending");
  return html("div", {class: "scroll"},
    html("table", {class: "ranking"}, html("thead", {}, html("tr", {}, headers)), body));
}

// `runs` are those with curves, each at a `place` in the ranking. `toggle` shows or hides one.
function rankingCards(ranking, runs, toggle) {
  const field = (title, name, show) => ({title, value: (row) => row[name], show});
  const score = (title, name) =>
    field(title, name, (value) => (Math.abs(value) < 1e6 ? value.toFixed(4) : precise(value, 3)));
  const settings = (keys) =>
    keys.map((key) => ({title: key, kind: "setting", value: (row) => row.settings[key]}));
  const name = (folder, row) => {
    const colour = runs.findIndex((run) => ranking.runs[run.place] === row);
    if (colour < 0) return visible(folder);
    const box = html("input", {type: "checkbox", autocomplete: "off"});
    box.checked = !runs[colour].hidden;
    box.onchange = () => toggle(runs[colour], box.checked);
    return html("label", {}, box, swatch({colour, dash: "none"}), visible(folder));
  };
  const state = (word, {cause}) =>
    cause ? [html("span", {class: "worse"}, word), html("small", {}, visible(cause))] : word;
  const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
  const counted = `${ranking.score === "train/loss" ? "Last" : "Best"} ${ranking.score}`;
  const brief = runs.filter((run) => run.brief).length;
  return [
    html("div", {class: "card wide"},
      html("div", {class: "muted"},
        "Lower is better. Choose a column to sort by it, or tick a run to plot it.",
        brief > 0 &&
          ` After the first ${runs.length - brief}, a run has only its main curves here.`),
      ranking.notes.map((note) => html("p", {class: "note"}, sentence(note))),
      sortableTable(
        [
          field("Rank", "rank"), ...settings(ranking.keys), score(counted, "score"),
          field("At step", "best_step", whole), field("Steps", "steps", whole),
          field("Time", "seconds", duration), field("State", "state", state),
          field("Folder", "folder", name)
        ],
        ranking.runs)),
    ranking.means.length > 0 &&
      html("div", {class: "card wide"}, html("h3", {}, `${counted} over seeds`),
        sortableTable(
          [
            field("Rank", "rank"), ...settings(ranking.keys.filter((key) => key !== "run.seed")),
            score("Mean", "mean"), score("Standard deviation", "std"), score("Lowest", "min"),
            score("Highest", "max"),
            field("Seeds", "finished", (finished, {seeds}) => `${finished} of ${seeds}`)
          ],
          ranking.means)),
  ];
}
