// The family tree, and the individual that is chosen in it.

const ORANGE = "#dd6b20";

// Text is only ever added as text, since names come from users' data.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function figureOf(value, signed = false) {
  return (signed && value > 0 ? "+" : "") + Number(value.toPrecision(4));
}

function treeFigure(family, byNumber, height, chosen) {
  const people = family.people.filter((one) => one[height] !== null);
  const place = (own) => ({ x: own.map((one) => one?.born ?? null), y: own.map((one) => one?.[height] ?? null) });
  const lines = (own, color, width) => ({
    ...place(own), mode: "lines", line: { color, width }, hoverinfo: "skip", showlegend: false,
  });
  const births = (children) => children.flatMap((child) =>
    child.parents.filter(([, , run]) => !run).flatMap(([, number]) => [byNumber.get(number), child, null]));
  const size = people.length > 1200 ? 4 : people.length > 300 ? 6 : 9;
  const marks = (name, own, marker) => ({
    ...place(own), name, mode: "markers", marker: { size, ...marker }, hoverinfo: "text",
    customdata: own.map((one) => one.number),
    text: own.map((one) => `#${one.number}: ${one.fitness === null ? "no score" : figureOf(one.fitness)}`),
  });
  const others = people.filter((one) => !one.ancestor);
  const ancestors = people.filter((one) => one.ancestor);
  const only = (number) => people.filter((one) => one.number === number);
  const ring = { symbol: "circle-open", size: 22, color: "#1a202c", line: { width: 2 } };
  const data = [
    lines(births(others), "#e2e8f0", 1),
    lines(births(ancestors), "#fbd0a8", 1),
    lines(family.line.map((number) => byNumber.get(number)), "#9c4221", family.line.length > 200 ? 1 : 2.5),
    marks("others", others.filter((one) => one.fitness !== null), { color: "#8796ab" }),
    marks("no score", others.filter((one) => one.fitness === null), { color: "#c53030", symbol: "x" }),
    marks("the champion's ancestors", ancestors, { color: ORANGE }),
    marks("champion", only(family.champion), { symbol: "star", size: 17, color: "#9c4221" }),
    { ...marks("", only(chosen), ring), showlegend: false },
  ];
  const whole = (column) => (people.every((one) => one[column] < 8) ? 1 : undefined);
  const yaxis = height === "rank"
    ? { title: { text: "rank among those born together" }, autorange: "reversed", showgrid: false, dtick: whole("rank") }
    : { title: { text: "fitness" } };
  const xaxis = { title: { text: "born in generation" }, dtick: whole("born") };
  return { data, layout: { height: 400, xaxis, yaxis, uirevision: height } };
}

function describe(family, byNumber, one, choose) {
  const score = one.fitness === null ? (one.error ? `Failed: ${one.error}` : "No score") : `Fitness ${figureOf(one.fitness)}`;
  const gain = one.gain === null ? "" : `, a gain of ${figureOf(one.gain, true)}`;
  const size = one.params === null ? "" : ` ${one.params.toLocaleString("en")} parameters.`;
  const parents = one.parents.flatMap(([role, number, run], count) => {
    const isDrawn = !run && byNumber.has(number);
    const name = element(isDrawn ? "button" : "span", `#${number}${run ? ` of ${run}` : ""}`);
    if (isDrawn) name.onclick = () => choose(number);
    return [count ? " and " : " from ", name, role === "parent" ? "" : ` (${role})`];
  });
  return [
    element("h3", `Individual ${one.number}${one.number === family.champion ? ", the champion" : ""}`),
    element("p", `${score}${gain}.${size}`),
    element("p", `Born in generation ${one.born}, by ${one.operator}`, ...parents, one.change ? `: ${one.change}.` : "."),
  ];
}

function networks(family, byNumber, one) {
  const graphOf = (each) => toGraph(family.specs[each?.genome], family.terminals);
  const own = graphOf(one);
  if (!own) return [element("p", `Its network is not in this page. It is the genome ${one.genome} in SQL.`)];
  const parents = one.parents
    .map(([role, number, run]) => ({ role, number, graph: !run && graphOf(byNumber.get(number)) }))
    .filter((parent) => parent.graph);
  const captioned = (caption, drawing) => element("figure", element("figcaption", caption), drawing);
  // The parent that it is a copy of.
  const main = own.hasBoxes
    ? parents.find(({ role }) => role === "outer") ?? parents[0]
    : parents.find(({ role }) => role === one.nodes?.role);
  const gained = main && (own.hasBoxes
    ? likelyMatches(own.nodes, main.graph.nodes)
    : recordedMatches(own.nodes, main.graph.nodes, one.nodes.new, one.nodes.gone));
  // A node graph's changes are recorded against that parent alone.
  const lostFrom = (parent) => (own.hasBoxes
    ? likelyMatches(parent.graph.nodes, own.nodes)
    : parent === main && recordedMatches(parent.graph.nodes, own.nodes, one.nodes.gone, one.nodes.new));
  return [
    captioned(gained ? `Its network. Green is what #${main.number} does not have.` : "Its network", draw(own, main?.graph, gained, "new")),
    ...parents.map((parent) => {
      const lost = lostFrom(parent);
      const caption = `#${parent.number} (${parent.role}).${lost ? " Red is what the child does not have." : ""}`;
      return captioned(caption, draw(parent.graph, own, lost, "gone"));
    }),
  ];
}

async function showFamily(family) {
  const byNumber = new Map(family.people.map((one) => [one.number, one]));
  const [height, find, panel] = ["height", "find", "individual"].map((id) => document.getElementById(id));
  let chosen = family.champion ?? family.people[0].number;
  const redraw = () => plot("family", treeFigure(family, byNumber, height.value, chosen));

  function choose(number) {
    const one = byNumber.get(number);
    find.value = chosen = number;
    panel.replaceChildren(...(one
      ? [...describe(family, byNumber, one, choose), ...networks(family, byNumber, one)]
      : [element("p", `Individual ${number} is not in this page.`)]));
    return redraw();
  }

  // Plotly is still busy with a click while it reports it.
  (await choose(chosen)).on("plotly_click", ({ points }) => setTimeout(choose, 0, points[0].customdata));
  height.onchange = redraw;
  find.onchange = () => choose(Number(find.value));

  const champion = byNumber.get(family.champion);
  if (champion) {
    const spec = family.specs[champion.genome];
    const graph = toGraph(spec, family.terminals);
    document.getElementById("champion").append(graph ? draw(graph) : element("pre", JSON.stringify(spec, null, 2)));
  }
}
