// Line charts, drawn as SVG. Text reaches the page only as text nodes, never as markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter((child) => child));
  return element;
}
const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const whole = (number) => Math.round(number).toLocaleString("en-US");

function precise(number, digits = 5) {
  const size = Math.abs(number);
  if (size !== 0 && (size < 1e-3 || size >= 1e12))
    return Number(number.toPrecision(digits)).toExponential().replace("+", "");
  return size >= 1e4 && digits <= 5 ?
    whole(number) :
    number.toLocaleString("en-US", {maximumSignificantDigits: digits});
}

// Labels for an axis, all in one style.
function tickLabels(ticks, logarithmic) {
  const top = Math.max(...ticks.map(Math.abs));
  return ticks.map((tick) => {
    const size = logarithmic ? tick : top;
    const unit = [[1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([power]) => size >= power);
    if (tick === 0) return "0";
    if (unit && size >= 1e4 && size < 1e12) return precise(tick / unit[0], 8) + unit[1];
    if (size < 0.01 || size >= 1e12)
      return Number(tick.toPrecision(6)).toExponential().replace("+", "");
    return tick.toLocaleString("en-US", {maximumSignificantDigits: 8});
  });
}

function linearTicks(low, high, count, least = 0) {
  const rough = Math.max(least, (high - low) / count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  return Array.from({length: Math.floor(high / gap) - first + 1}, (_, i) => (first + i) * gap);
}

function logTicks(low, high, count) {
  if (high / low < 8) return linearTicks(low, high, count);
  const decades = Math.log10(high) - Math.log10(low);
  const factors = 3 * decades <= count + 1 ? [1, 2, 5] : 2 * decades <= count + 1 ? [1, 3] : [1];
  const ticks = [];
  for (let e = Math.floor(Math.log10(low)); 10 ** e <= high; e += Math.ceil(decades / count))
    ticks.push(...factors.map((factor) => factor * 10 ** e));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// The mean of as many points on either side, so that it does not lag. It narrows towards the ends,
// and sooner at the start, where a loss falls fast. plot.c does likewise.
function smoothed(points, strength) {
  const widest = Math.ceil(strength / (1 - strength));
  return points.map((point, i) => {
    const reach = Math.min(widest, Math.floor(i / 4), points.length - 1 - i);
    let sum = 0;
    for (let k = i - reach; k <= i + reach; k++) sum += points[k].value;
    return {step: point.step, value: sum / (2 * reach + 1)};
  });
}

const extremes = (points) =>
  points.flatMap((p) => (p.low ? [p.low, p.high].sort((a, b) => a.step - b.step) : [p]));

const stroke = (line) => `stroke: var(--c${line.colour % 12}); stroke-dasharray: ${line.dash}`;
const swatch = (line) => svg(
  "svg", {class: "swatch"}, svg("path", {d: "M0 4H20", "stroke-width": 2.5, style: stroke(line)}));

// A line is {label, run, points, colour, dash, noisy}. A point is {step, value}, and has a `low`
// and a `high` point where it stands for many steps. The options are title, unit, restarts and
// broken (lists of {run, step}), and the switches wide, log and fromZero.
class Chart {
  static smoothing = 0;
  // The horizontal one: {name, last, leastTick, place(run, step), describe(place)}.
  static axis;

  constructor(options, lines) {
    this.options = options;
    this.log = html("input", {type: "checkbox"});
    this.log.checked = Boolean(options.log);
    this.log.onchange = () => this.draw();
    this.title = html("h3", {}, options.title);
    this.plot = svg("svg", {class: "plot", role: "img"});
    this.legend = html("div", {class: "legend"});
    this.tip = html("div", {class: "tip", hidden: ""});
    this.element = html("figure", {class: options.wide ? "card wide" : "card"},
      html("figcaption", {}, this.title, html("label", {}, this.log, "log scale")), this.plot,
      this.legend, this.tip);
    this.plot.onpointermove = this.plot.onpointerdown = (event) => this.hover(event);
    // A finger leaves as soon as it is lifted, before the values can be read.
    this.plot.onpointerleave = (event) => event.pointerType === "touch" || this.unhover();
    this.plot.onpointercancel = () => this.unhover();
    this.show(lines);
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  show(lines) {
    this.lines = lines;
    const {restarts, broken} = this.options;
    const switches = lines.filter((line) => !line.run.hidden).map((line) => {
      const button = html("button", {"aria-pressed": !line.hidden}, swatch(line), line.label);
      button.onclick = () => {
        line.hidden = !line.hidden;
        button.setAttribute("aria-pressed", !line.hidden);
        this.draw();
      };
      return button;
    });
    this.legend.replaceChildren(...switches);
    if (this.options.wide && restarts.length)
      this.legend.append(html("span", {class: "muted"}, "┊ restart"));
    if (broken.length)
      this.legend.append(html("span", {style: "color: var(--bad)"}, "× not finite"));
    this.draw();
  }

  range(values) {
    const scale = this.log.checked ? Math.log10 : (value) => value;
    let low = values.reduce((a, b) => Math.min(a, scale(b)), Infinity);
    let high = values.reduce((a, b) => Math.max(a, scale(b)), -Infinity);
    if (!values.length) low = high = 0;
    const grounded = this.options.fromZero && !this.log.checked && low >= 0;
    if (grounded) low = 0;
    const flat = high - low <= 1e-6 * Math.abs(high) + 1e-290;
    const margin = flat ? Math.abs(high) / 10 + (Math.abs(high) < 1e-280) : (high - low) / 25;
    const limit = this.log.checked ? 305 : Infinity;
    return [grounded ? 0 : Math.max(-limit, low - margin), Math.min(limit, high + margin), scale];
  }

  draw() {
    const {width, height} = this.plot.getBoundingClientRect();
    if (!width) return;
    const log = this.log.checked;
    const fits = (point) => !log || point.value > 1e-300;
    this.shown = this.lines.filter((line) => !line.hidden && !line.run.hidden);
    for (const line of this.shown) {
      line.raw = extremes(line.points).filter(fits);
      line.smooth = smoothed(line.points, line.noisy ? Chart.smoothing : 0);
    }
    const [low, high, scale] =
      this.range(this.shown.flatMap((line) => line.raw.map((p) => p.value)));
    const [top, bottom, right] = [10, height - 36, width - 16];
    const rows = Math.floor(height / 34);
    const ticks = log ? logTicks(10 ** low, 10 ** high, rows) : linearTicks(low, high, rows);
    const labels = tickLabels(ticks, log);
    const left = 26 + 7 * Math.max(3, ...labels.map((label) => label.length));
    const {axis} = Chart;
    const across = (place) => (left + (place / axis.last) * (right - left)).toFixed(1);
    const x = (run, step) => across(axis.place(run, step));
    const y = (value) =>
      (bottom - ((scale(value) - low) / (high - low)) * (bottom - top)).toFixed(1);
    const path = (run, points) =>
      points.map((p, i) => `${i ? "L" : "M"}${x(run, p.step)} ${y(p.value)}`).join("");
    const text = (at, label, anchor = "middle") =>
      svg("text", {...at, "text-anchor": anchor}, label);
    const cross = ({run, step}) =>
      svg("path", {class: "broken", d: `M${x(run, step)} ${top}m-3 -3l6 6m0 -6l-6 6`});
    const places = linearTicks(0, axis.last, Math.max(2, (right - left) / 64), axis.leastTick);

    const curves = this.shown.map((line) => {
      const points = line.smooth.filter(fits);
      const dots = points.length <= (line.noisy ? 1 : width / 16) ? points : [];
      return svg("g", {class: "line"}, svg("path", {
        d: path(line.run, line.raw),
        opacity: 0.3,
        style: stroke({...line, dash: "none"}),
        visibility: line.noisy || line.raw.length > points.length ? "visible" : "hidden"
      }),
        svg("path", {d: path(line.run, points), "stroke-width": 1.8, style: stroke(line)}),
        dots.map((p) => svg("circle", {
          cx: x(line.run, p.step),
          cy: y(p.value),
          r: 2.6,
          style: `fill: var(--c${line.colour % 12})`
        })));
    });
    this.cursor = svg("g", {});
    this.frame = {left, right, top, bottom, x, y, fits};
    this.tip.hidden = true;
    this.plot.setAttribute("aria-label", `${this.options.title} by ${axis.name}`);
    this.plot.replaceChildren(svg("g", {},
      ticks.map((tick, i) => [svg("path", {class: "rule", d: `M${left} ${y(tick)}H${right}`}),
                  text({x: left - 6, y: y(tick), dy: 4}, labels[i], "end")]),
      svg("path", {class: "rule", d: `M${left} ${top}V${bottom}H${right}`}),
      tickLabels(places).map((label, i) => text({x: across(places[i]), y: bottom + 16}, label)),
      text({x: (left + right) / 2, y: height - 4}, axis.name),
      text({transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)`}, this.options.unit),
      this.options.restarts.map(
        ({run, step}) => svg("path", {class: "restart", d: `M${x(run, step)} ${top}V${bottom}`})),
      curves, this.options.broken.map(cross), this.cursor));
  }

  hover(event) {
    const {left, right, top, bottom, x, y, fits} = this.frame;
    const box = this.plot.getBoundingClientRect();
    const [across, down] = [event.clientX - box.left, event.clientY - box.top];
    const {axis} = Chart;
    const aim = ((across - left) / (right - left)) * axis.last;
    // Of the points that share a few pixels, the one whose peak is nearest, so spikes can be read.
    const distance = (run, p) => {
      const pixels = (Math.abs(axis.place(run, p.step) - aim) / axis.last) * (right - left);
      const peak = p.high ?? p;
      return pixels < 3 && fits(peak) ? Math.abs(y(peak.value) - down) / 1000 + pixels / 200 :
                                        pixels + 3;
    };
    const found = this.shown.filter((line) => line.points.length).slice(0, 12).map((line) => {
      const distances = line.points.map((p) => distance(line.run, p));
      const i = distances.indexOf(Math.min(...distances));
      return {line, point: line.points[i], smooth: line.smooth[i].value};
    });
    if (!found.length) return;

    this.cursor.replaceChildren(
      svg("path",
        {class: "cursor", d: `M${Math.max(left, Math.min(right, across))} ${top}V${bottom}`}),
      ...found.filter(({point}) => fits(point)).map(({line, point}) => svg("circle", {
        cx: x(line.run, point.step),
        cy: y(point.value),
        r: 4,
        style: `fill: var(--c${line.colour % 12})`
      })));
    this.tip.replaceChildren(...found.map(
      ({line, point, smooth}) =>
        html("div", {}, swatch(line), `${line.label} `, html("b", {}, precise(point.value)),
          ` ${point.high ? "around" : "at"} step ${whole(point.step)}`,
          axis.describe && html("small", {}, axis.describe(axis.place(line.run, point.step))),
          line.noisy && Chart.smoothing > 0 && html("small", {}, `smoothed ${precise(smooth)}`),
          point.high &&
            html("small", {},
              `from ${precise(point.low.value)} to ${precise(point.high.value)} (step ${
                whole(point.high.step)})`))));
    this.tip.hidden = false;
    const size = this.tip.offsetWidth;
    const wanted = across > box.width / 2 ? across - size : across + 26;
    this.tip.style.left = `${Math.max(4, Math.min(wanted, this.element.clientWidth - size - 4))}px`;
    this.tip.style.top = "40px";
  }

  unhover() {
    this.tip.hidden = true;
    this.cursor?.replaceChildren();
  }
}
