// What the server answers. The Python modules beside this folder make each of these.

declare const Plotly: {
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
  purge(element: HTMLElement): void;
};

type Cell = string | number | boolean | null;
type Span = [number, number];

interface RunTable {
  columns: { sort: string; over: string; label: string; isOrder: boolean }[];
  rows: { runs: string[]; cells: string[] }[];
  isFalling: boolean;
  leader: [string, string | null] | null; // the metric that ranks the rows, and its better end
  notes: string[];
  troubles: string[];
}

interface Group {
  label: string;
  brief: string;
  colour: string;
  runs: string[];
}

interface Legend {
  heading: string;
  groups: Group[];
}

interface Section {
  title: string;
  kind: "curves" | "classes" | "family";
  names: string[]; // none, of a family
  count: number;
}

interface Family {
  labels: string[]; // if there is none, nothing follows
  edges: number[];
  unusual: number;
  values: string[][];
  shades: (number | null)[][];
  broken: boolean[][];
  names: string[];
  owners: number[][];
}

interface Explanation {
  run: string;
  step: number | null;
  lines: string[];
  rows: Cell[][];
  count: number;
  output: string;
}

interface Overview {
  title: string;
  total: number; // if it is 0, only `problems` follows
  earlier: number; // runs that a new start has replaced
  problems: string[];
  remarks: Record<string, string[]>; // the warnings about each run
  mistake: string;
  table: RunTable;
  groupings: [string, string][];
  legend: Legend;
  sections: Section[];
  found: { names: string[]; count: number; search: string } | null;
  stamp: number; // changes with the files of the chosen runs
  stampOfAll: number;
}

interface Trace {
  group: number;
  kind: "curve" | "validation" | "superseded" | "member" | "fewer runs";
  name: string;
  xs: number[];
  ys: number[];
  low: number[] | null;
  high: number[] | null;
  lowXs: number[] | null;
  highXs: number[] | null;
  broken: number[];
  gaps: number[]; // the xs after which it is interrupted
}

interface Chart {
  title: string;
  xLabel: string;
  logX: boolean;
  logY: boolean;
  span: Span | null;
  limits: Span | null;
  traces: Trace[];
  marks: { group: number; x: number; kind: "resume" | "fork" | "alert"; text: string }[];
  outliers: { group: number; x: number; value: number; isAbove: boolean }[];
}

interface Classes {
  title: string;
  classes: string[];
  values: (number | null)[][];
}

interface Labelled {
  label: string;
  colour: number[];
  score: number | null;
}

interface Box extends Labelled {
  corners: number[];
  note: string | null;
}

interface Layer {
  name: string;
  boxes: Box[];
  mask: string | null;
  patches: [number, number, number, string][]; // a region's number, its left and top, and its PNG
  regions: (Labelled & { number: number })[];
}

/** One media event. Beside `place` and `version`, it has `problem` or the fields of its kind. */
interface Item {
  place: number;
  version: string;
  problem?: string;
  width: number;
  height: number;
  caption: string | null;
  layers: Layer[];
  text?: string;
  html?: string;
  row?: number; // of an image in a table
  column?: number;
  precision: number[];
  recall: number[];
  thresholds: number[];
}

interface Source {
  run: string;
  name: string;
  place: number;
  version: string;
}

interface Paged {
  first: number;
  count: number;
  pages: number;
}

interface Matrix {
  classes: string[];
  count: number;
  cells: number[][];
  totals: number[];
  shown: string[][]; // the cells of which an image is kept
  images: string; // the name of a table
}

interface Sheet extends Paged {
  source: Source;
  caption: string | null;
  columns: string[];
  rows: (Cell | Item)[][];
  matrix: Matrix | null;
}

interface Gallery {
  at: number;
  row: number | null;
  count: number;
  total: number; // with those that the other side lacks
  measures: string[];
  sides: { source: Source; step: number; columns: string[]; cells: (Cell | Item)[] }[];
  chosen: [string, number][];
  steps: Record<string, number[]>;
}

interface Axis {
  id: string;
  label: string;
  values: (number | null)[]; // places among the texts, if there are such
  texts?: string[];
  end?: string; // of a metric
  exact?: (number | null)[]; // of a metric, whose outliers are drawn nearer
}

interface Axes {
  runs: string[];
  axes: Axis[];
  keys: number; // how many of them are of the config
}

interface Listing {
  kinds: Record<string, string[]>;
  notes: string[];
  stamp: number; // changes with the media of the runs
}

interface Frame {
  steps: number[];
  step: number;
  cells: (Paged & { run: string; step: number | null; items: Item[] })[];
}

interface Heat {
  run: string;
  problem?: string;
  steps: number[];
  middles: number[];
  shares: number[][];
  quantiles: number[][];
  span: Span;
  marks: { step: number; kind: "spike" | "broken"; text: string }[];
}

interface Details {
  story: string[];
  labels: { tags: string[]; notes: string; hidden: boolean };
  attempts: { columns: string[]; rows: Cell[][] };
  tracebacks: [number, string][];
  config: { cells: string[]; differs: boolean }[];
  output: string;
  code: string[][];
  diff: string;
}

interface ReportData {
  title: string;
  made: string;
  problems: string[];
  remarks: Record<string, string[]>;
  table: RunTable;
  legend: Legend;
  notes: string[];
  charts: Chart[];
  classes: Classes[];
  images: {
    name: string;
    cells: { run: string; when: string; url: string | null; caption: string | null }[];
  }[];
}

/** A part of the page. `show` is called after each change of the view or of the runs. */
interface Part {
  element: HTMLElement;
  show(overview: Overview): void;
}
