// Lays out the report from the runs that report.c wrote into the page.

function unpack([step, value, toLow, low, toHigh, high]) {
  if (low === undefined) return {step, value};
  return {
    step,
    value,
    low: {step: step + toLow, value: low},
    high: {step: step + toHigh, value: high}
  };
}

const ranking = JSON.parse(document.getElementById("ranking").textContent);
// Best first. The brief ones, which have only their main curves, are last.
const plotted =
  JSON.parse(document.getElementById("runs").textContent).sort((a, b) => a.place - b.place);
for (const run of plotted) {
  // One that has diverged would flatten the curves of the rest.
  run.hidden = run.brief || Boolean(ranking?.runs[run.place].cause && ranking.runs[0].rank);
  run.curves = new Map(run.curves.map(
    ([name, [latest, ...points]]) => [name, {latest: unpack(latest), points: points.map(unpack)}]));
  run.scores = new Map(run.scores.map(([
    name, step, result, base
  ]) => [name, {step, result, base, change: base === undefined ? undefined : result - base}]));
}
const runs = plotted.filter((run) => !run.brief);
const several = ranking !== null;
const names = [...new Set(runs.flatMap((run) => [...run.curves.keys()]))];
const unused = new Set(names);
const charts = [];
const trainerRestarts = runs.flatMap(
  (run) =>
    run.restarts.filter(([, , process]) => process === "trainer-0").map(([step]) => ({run, step})));
const lastStep = Math.max(1, ...trainerRestarts.map(({step}) => step),
  ...plotted.flatMap((run) => [...run.curves.values()].map((curve) => curve.latest.step)));

// The value of a running total at any step, between those that were logged.
function totalAt(knots, step) {
  let [low, high] = [0, knots.length - 1];
  if (step >= knots[high].step) return knots[high].value;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    [low, high] = knots[middle].step <= step ? [middle, high] : [low, middle];
  }
  const [a, b] = [knots[low], knots[high]];
  return a.value + ((step - a.step) / (b.step - a.step)) * (b.value - a.value);
}

// An axis along a running total, if every run has it. Of its units, as [size, name], it takes the
// largest that the longest run has three of.
function totalAxis(choice, curve, units, describe) {
  unused.delete(curve);
  if (!plotted.every((run) => run.curves.has(curve))) return null;
  const knots = new Map(plotted.map((run) => {
    const {points, latest} = run.curves.get(curve);
    return [run, [{step: 0, value: 0}, ...extremes(points), latest]];
  }));
  const most = Math.max(...plotted.map((run) => run.curves.get(curve).latest.value));
  const [size, name] = units.find(([unit]) => most >= 3 * unit) ?? units.at(-1);
  return most > 0 && {
    choice,
    name,
    last: most / size,
    leastTick: 0,
    place: (run, step) => totalAt(knots.get(run), step) / size,
    describe: (place) => describe(place * size),
  };
}

const axes = [
  {choice: "By step", name: "step", last: lastStep, leastTick: 1, place: (run, step) => step},
  totalAxis("By tokens", "train/tokens", [[1, "tokens"]],
    (tokens) => `after ${tickLabels([Number(tokens.toPrecision(4))])[0]} tokens`),
  totalAxis("By time", "time trained", [[3600, "hours"], [60, "minutes"], [1, "seconds"]],
    (seconds) => `after ${duration(seconds)}`),
].filter((axis) => axis);

// The curves under a prefix, each labelled by the rest of its name.
function family(prefix) {
  const found = names.filter((name) => name.startsWith(prefix));
  found.forEach((name) => unused.delete(name));
  return found.map((name) => [name, name.slice(prefix.length)]);
}

// With one run each curve has a colour. With several each run has one, and the dashes differ.
function linesOf(curves, factor = 1) {
  const dashes = ["none", "6 4", "2 3", "10 3 2 3"];
  const scaled = (p) =>
    p && {step: p.step, value: p.value * factor, low: scaled(p.low), high: scaled(p.high)};
  const present = curves.filter(([name]) => names.includes(name));
  present.forEach(([name]) => unused.delete(name));
  return plotted.flatMap(
    (run, r) => present.flatMap(([name, label], c) => run.curves.has(name) ? {
      label: !several      ? label :
        present.length > 1 ? `${run.name}: ${label}` :
                             run.name,
      run,
      points: run.curves.get(name).points.map(scaled),
      colour: several ? r : curves.findIndex(([other]) => other === name),
      dash: several ? dashes[c % dashes.length] : "none",
      noisy: name.startsWith("train/") && !["train/lr", "train/loss_scale"].includes(name),
    } :
                             []));
}

function chart(title, unit, curves, options = {}) {
  const lines = linesOf(curves, options.factor);
  if (!lines.length) return null;
  charts.push(new Chart({title, unit, restarts: trainerRestarts, broken: [], ...options}, lines));
  return charts.at(-1);
}

function section(title, parts, layout = "grid") {
  const shown = parts.filter((part) => part).map((part) => part.element ?? part);
  return shown.length > 0 &&
    html("section", {}, html("h2", {}, title), html("div", {class: layout}, shown));
}

function duration(seconds) {
  const s = Math.round(seconds);
  if (s < 60) return `${precise(seconds, 2)} s`;
  return s < 3600 ? `${Math.floor(s / 60)} min ${s % 60} s` :
                    `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
}

const date = (time) =>
  new Date(1000 * time).toLocaleString([], {dateStyle: "medium", timeStyle: "medium"});

function state(run) {
  if (run.secondsLeft !== undefined)
    return `Running, with ${duration(run.secondsLeft)} left; reload for more`;
  if (run.status === undefined) return "Not running";
  if (run.status === 0) return "Finished";
  return run.status > 128 ? "Stopped" : `Failed with status ${run.status}`;
}

function summary(run, r) {
  const figure = (label, value, format, ...notes) => value !== undefined &&
    html("div", {}, html("dt", {}, label),
      html("dd", {}, format(value), notes.map((note) => note && html("small", {}, note))));
  const score = (label, name, format, note) => {
    const {step, result, base} = run.scores.get(name) ?? {};
    return figure(label, result, format, note ?? `at step ${whole(step)}`,
      base !== undefined && `base ${format(base)}`);
  };
  const percent = (value) => `${precise(value, 4)}%`;
  const device =
    [run.facts["plan/device"], run.facts["plan/precision"]].filter((fact) => fact).join(", ");
  return html("div", {class: "card summary"},
    html("p", {}, several && [swatch({colour: r, dash: "none"}), html("b", {}, `${run.name} `)],
      state(run),
      run.time > 0 && html("span", {class: "muted"}, ` · last record ${date(run.time)}`)),
    html("dl", {}, figure("Step", run.step, whole, `of ${whole(run.steps)}`),
      figure("Training loss", run.smoothedLoss, precise, "smoothed"),
      score("Validation loss", "val/loss", precise,
        run.bestLoss !== undefined && `lowest ${precise(run.bestLoss)} at ${whole(run.bestStep)}`),
      score("Held-out xSIM", "val/xsim", percent), score("Average xSIM", "xsim/average", percent),
      figure("Tokens/s", run.tokensPerSecond, whole, `over ${duration(run.seconds ?? 0)}`),
      figure("Parameters", run.facts["plan/parameters"], whole, device)),
    run.warning && html("p", {class: "warning"}, run.warning),
    run.advice && html("p", {class: "advice"}, run.advice));
}

const both = (name) => [[`train/${name}`, "training"], [`val/${name}`, "validation"]];

function training() {
  unused.delete("not finite");
  const broken = runs.flatMap(
    (run) => run.curves.get("not finite")?.points.map(({step}) => ({run, step})) ?? []);
  return section("Training", [
    chart("Loss", "loss",
      [
        ...both("loss"), ["eval/train_loss", "fixed training batches"], ["epoch/loss", "epoch mean"]
      ],
      {wide: true, broken}),
    chart("Perplexity", "perplexity", [...both("perplexity"), ["epoch/perplexity", "epoch mean"]],
      {log: true}),
    chart("Bits per byte", "bits", [["val/bits_per_byte", "validation"]]),
    chart("Learning rate", "learning rate", [["train/lr", "learning rate"]], {fromZero: true}),
    chart("Gradient norm", "norm", [["train/grad_norm", "before clipping"]], {fromZero: true}),
    chart("Throughput", "tokens/s",
      [["train/tokens_per_s", "training"], ["epoch/tokens_per_s", "epoch mean"]], {fromZero: true}),
    chart("Loss scale", "scale", [["train/loss_scale", "fp16 loss scale"]], {log: true}),
  ]);
}

function terms() {
  const titles = {
    src_mlm_loss: "Source masked tokens",
    trg_mlm_loss: "Target masked tokens",
    cls_loss: "Sentence alignment (CLS)",
    koleo_loss: "KoLeo",
  };
  const found =
    new Set(names.flatMap((name) => /^(?:train|val)\/(.+_loss)$/.exec(name)?.[1] ?? []));
  return section("Loss terms", [
    ...[...found].map((term) => chart(titles[term] ?? term, "loss", both(term))),
    ...[["Accuracy", "accuracy"], ["Top-3 accuracy", "top3_accuracy"]].map(
      ([title, name]) => chart(title, "accuracy",
        [
          [`val/${name}`, "both ways"], [`val/src_to_trg_${name}`, "source to target"],
          [`val/trg_to_src_${name}`, "target to source"]
        ],
        {fromZero: true})),
  ]);
}

function choices() {
  const files = names.flatMap((name) => /^choices\/(.+)\/accuracy$/s.exec(name)?.[1] ?? []);
  return section("Multiple choice", files.map((file) => chart(file, "accuracy", [
    [`choices/${file}/accuracy`, "by likelihood"],
    [`choices/${file}/accuracy_norm`, "per character"]
  ])));
}

// The cells of one error rate. `widest` is the rate that fills a bar, and a tick marks the base.
function scoreCells({result, base, change}, colour, widest, compared) {
  const share = (value) => `${(100 * value) / widest}%`;
  const size = Math.abs(change).toFixed(2);
  const [sign, verdict] =
    Number(size) > 0 ? change > 0 ? ["+", "worse"] : ["−", "better"] : ["", ""];
  return [
    compared && html("td", {}, base?.toFixed(2) ?? "–"),
    html("td", {}, result?.toFixed(2) ?? "–"),
    compared && html("td", {class: verdict}, change === undefined ? "–" : sign + size),
    html("td", {class: "bar"},
      html("div", {},
        result !== undefined &&
          html("i", {style: `width: ${share(result)}; background: var(--c${colour})`}),
        base !== undefined && html("b", {style: `left: ${share(base)}`}))),
  ];
}

// The rows are [name, label], and the label may be an element. Only the languages are sorted.
function xsimTable(overall, languages) {
  const scores = [...overall, ...languages].flatMap(
    ([name]) => runs.flatMap((run) => run.scores.get(name) ?? []));
  const widest = scores.reduce((most, {result, base}) => Math.max(most, result, base ?? 0), 1e-9);
  const compared = scores.some(({base}) => base !== undefined);
  const group = ([name, label], kind) => html("tbody", {class: kind},
    runs.map((run, r) => html("tr", {},
               r === 0 && html("th", {rowspan: runs.length, scope: "rowgroup"}, label),
               several &&
                 html("td", {class: "run", title: run.name}, swatch({colour: r, dash: "none"}),
                   html("span", {}, run.name)),
               scoreCells(run.scores.get(name) ?? {}, r, widest, compared))));
  const groups = new Map(languages.map((entry) => [entry[0], group(entry, "language")]));
  const table = html("table", {class: "scores"}, overall.map((entry) => group(entry, "overall")));

  // By the first run that has the value. A language without one comes last.
  const sort = (field, direction) => {
    const value = (name) =>
      runs.map((run) => run.scores.get(name)?.[field]).find((found) => found !== undefined);
    const order = (a, b) => field === "language" ?
      direction * a.localeCompare(b) :
      (value(a) === undefined) - (value(b) === undefined) || direction * (value(a) - value(b)) || 0;
    table.append(...[...groups.keys()].sort(order).map((name) => groups.get(name)));
    headers.forEach((cell) => cell.removeAttribute("aria-sort"));
    headers.get(field).setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  };
  const fields = compared ? ["language", "base", "result", "change"] : ["language", "result"];
  const headers = new Map(fields.map((field) => {
    const button = html("button", {}, field[0].toUpperCase() + field.slice(1));
    button.onclick = () => sort(field, button.parentNode.ariaSort === "ascending" ? -1 : 1);
    return [field, html("th", {scope: "col"}, button)];
  }));
  const [first, ...rest] = headers.values();
  table.prepend(html("thead", {},
    html("tr", {}, first, several && html("th", {class: "run", scope: "col"}, "Run"), rest,
      html("th", {class: "bar"}, compared && "│ marks the base"))));
  sort(fields.at(-1), compared ? -1 : 1);
  return table;
}

// The errors over time, and the latest beside the base's. Choosing a language adds its curve.
function xsim() {
  const overall = [["val/xsim", "held-out pairs"], ["xsim/average", "average of languages"]];
  const errors = family("xsim_errors/");
  const languages = family("xsim/").filter(([name]) => name !== "xsim/average");
  const curves = chart("xSIM error", "error (%)", [...overall, ...languages.slice(0, 1)],
    {wide: true, fromZero: true});
  if (!curves) return null;

  const latest = (run, name) => run.curves.get(name)?.latest.value;
  const kinds = html("p", {class: "muted"});
  const buttons = languages.map(([name, language]) => {
    const button = html("button", {title: language}, language);
    button.onclick = () => {
      buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
      curves.show(linesOf([...overall, [name, language]]));
      const own = errors.filter(([, rest]) => rest.startsWith(`${language}/`))
                    .map(([key, rest]) => `${rest.slice(language.length + 1)} ${
                           runs.map((run) => latest(run, key) ?? "–").join(" / ")}`);
      kinds.textContent = own.length ? `Errors of ${language} by type: ${own.join(", ")}` : "";
    };
    return button;
  });
  const table = xsimTable([["val/xsim", "Held-out pairs"], ["xsim/average", "Average"]].filter(
                            ([name]) => names.includes(name)),
    languages.map(([name], i) => [name, buttons[i]]));
  table.querySelector(".language button")?.click();
  const protocols =
    [...new Set(runs.map((run) => run.facts["xsim/protocol"]).filter((text) => text))];
  return section("xSIM", [
    curves,
    html("div", {class: "card wide"}, html("h3", {}, "Latest error by language (%)"),
      languages.length > 0 &&
        html("div", {class: "muted"}, ["Choose one to plot it.", ...protocols].join(" ")),
      html("div", {class: "scroll"}, table), kinds)
  ]);
}

function tensors() {
  const kinds = [["parameters", "Parameter norm"], ["gradients", "Gradient norm"]];
  const all =
    [...new Set(kinds.flatMap(([kind]) => family(`norm/${kind}/`).map(([, name]) => name)))];
  if (!all.length) return null;
  const curve = (kind, name) => [[`norm/${kind}/${name}`, name]];
  const pair = kinds.map(([kind, title]) => chart(title, "norm", curve(kind, all[0])));
  const choice =
    html("select", {"aria-label": "Tensor"}, all.map((name) => html("option", {}, name)));
  choice.onchange = () =>
    pair.forEach((one, i) => one?.show(linesOf(curve(kinds[i][0], all[choice.selectedIndex]))));
  return section("Tensors", [html("div", {class: "wide"}, choice), ...pair]);
}

function health() {
  const fromZero = true;
  unused.delete("train/steps_per_s");
  const slowest = several ? undefined : runs[0].facts["train/slowest_rank"];
  return section("Pipeline health", [
    chart("Waiting for data", "% of the time", [["train/data_wait", "trainer"]],
      {fromZero, factor: 100}),
    chart(`Waiting for other ranks${slowest === undefined ? "" : `, lately rank ${slowest}`}`,
      "% of the time", [["train/rank_wait", "mean of the ranks"]], {fromZero, factor: 100}),
    chart("Loaders", "tokens/s", family("loader/tokens_per_s/"), {fromZero}),
    chart("Memory", "resident MB", family("memory/rss_bytes/"), {fromZero, factor: 1e-6}),
    chart("Checkpoints", "seconds",
      [["checkpoint/write_s", "writing"], ["checkpoint/stall_s", "training stalled"]], {fromZero}),
    chart("Evaluation", "seconds",
      [["eval/seconds", "duration"], ["eval/lag_s", "lag"], ["eval/interval_s", "time between"]],
      {fromZero}),
  ]);
}

const others = () =>
  section("Other", [...unused].slice(0, 24).map((name) => chart(name, "value", [[name, name]])));
const heading = (run, text) => (several ? `${run.name}: ${text}` : text);
const row = ([first, ...rest], attributes = {}) =>
  html("tr", attributes, html("th", {}, first), rest.map((cell) => html("td", {}, cell)));

// Control codes would be invisible, and are shown as the terminal shows them.
const visible = (text) =>
  text.replace(/[^\P{Cc}\n\t]/gu, (c) => `\\x${c.charCodeAt(0).toString(16).padStart(2, "0")}`);

// A table as the evaluator logs it: a header, and a line of tab-separated fields for each mistake.
function mistakes() {
  const titles = {"val/xsim": "Held-out pairs", "xsim/average": "FLORES"};
  const line = (label, text, note) => [html("dt", {}, label, " ", html("small", {}, visible(note))),
    html("dd", {dir: "auto"}, visible(text))];
  const mistake = ([language, sentence, translation, pick, translationCosine, pickCosine]) =>
    html("dl", {class: "mistake"}, line("Sentence", sentence, language),
      line("Translation", translation, translationCosine), line("Picked", pick, pickCosine));
  const card = (run, [name, step, table]) => {
    const rows = table.split("\n").slice(1).map((text) => text.split("\t"));
    return html("div", {class: "card mistakes"},
      html("h3", {}, heading(run, `${titles[name]}, step ${whole(step)}`)),
      html("div", {class: "muted"},
        rows.length ? "The numbers are cosines with the sentence." : "None to show."),
      html("div", {class: "scroll"}, rows.filter((fields) => fields.length === 6).map(mistake)));
  };
  return section(
    "Worst mistakes", runs.flatMap((run) => run.mistakes.map((set) => card(run, set))));
}

function answers() {
  const column = (title, text) => text !== undefined &&
    html("div", {}, html("h3", {}, title), html("pre", {dir: "auto"}, visible(text)));
  const cards = (run) => {
    const {base, latest, step} = run.answers;
    const newest = step > 0 ? latest : base;
    return Object.keys(newest).filter((key) => key.endsWith("/prompt")).map((key) => {
      const answer = key.replace(/prompt$/, "answer");
      return html("div", {class: "card wide grid"}, column(heading(run, "Prompt"), newest[key]),
        column("Base model", base[key] === newest[key] ? base[answer] : undefined),
        column(`Step ${whole(step)}`, latest[answer]));
    });
  };
  return section("Answers", runs.flatMap(cards));
}

function samples() {
  const all = runs.flatMap((run) => run.samples.map(([step, text]) => ({run, step, text})));
  return section("Samples, newest first",
    all.sort((a, b) => b.step - a.step)
      .map(({run, step, text}) =>
             html("div", {class: "card"}, html("h3", {}, heading(run, `step ${whole(step)}`)),
               html("pre", {dir: "auto"}, visible(text)))),
    "grid scroll");
}

function events() {
  const table = (run, title, rows) =>
    html("div", {class: "card scroll"}, html("h3", {}, heading(run, title)),
      rows.length ? html("table", {}, rows.map((cells) => row(cells))) :
                    html("span", {class: "muted"}, "None"));
  return section("Restarts and messages",
    runs.flatMap(
      (run) => [table(run, "Restarts", run.restarts.map(([step, time, process,
        attempt]) => [`step ${whole(step)}`, `${process}, attempt ${attempt}`, date(time)])),
        table(run, "Messages", run.messages.map(([step, text]) => [`step ${whole(step)}`, text])),
  ]));
}

function configuration() {
  const keys = Object.keys(runs[0]?.config ?? {});
  const values = (key) => runs.map((run) => run.config[key]);
  const differing = keys.filter((key) => new Set(values(key)).size > 1);
  const shared = keys.filter((key) => !differing.includes(key));
  const groups = [...new Set(shared.map((key) => key.split(".")[0]))].map(
    (group) => html("div", {class: "card"}, html("h3", {}, group),
      html("table", {}, shared.filter((key) => key.startsWith(`${group}.`)).map((key) => row([
        key, runs[0].config[key]
      ])))));
  return [
    section("Settings that differ", [differing.length > 0 &&
      html("div", {class: "card wide scroll"},
        html("table", {class: "differences"},
          row(["", ...runs.map((run) => html("b", {}, run.name))]),
          differing.map((key) => row([key, ...values(key)]))))]),
    section(several ? "Shared configuration" : "Configuration", groups, "settings"),
  ];
}

function toggle(run, shown) {
  run.hidden = !shown;
  charts.forEach((one) => one.show(one.lines));
}

const axis =
  build(document.getElementById("axis"), {}, axes.map(({choice}) => html("option", {}, choice)));
axis.onchange = () => {
  Chart.axis = axes[axis.selectedIndex];
  charts.forEach((one) => one.draw());
};
axis.onchange();
const smoothing = document.getElementById("smoothing");
smoothing.oninput = () => {
  Chart.smoothing = smoothing.valueAsNumber;
  smoothing.nextElementSibling.value = Chart.smoothing.toFixed(2);
  charts.forEach((one) => one.draw());
};
smoothing.oninput();
build(document.querySelector("main"), {}, [
  several ? section("Ranking", rankingCards(ranking, plotted, toggle)) : runs.map(summary),
  training(),
  terms(),
  choices(),
  xsim(),
  mistakes(),
  answers(),
  samples(),
  tensors(),
  health(),
  others(),
  several && section("Runs", runs.map(summary), "runs"),
  events(),
  configuration(),
]);
