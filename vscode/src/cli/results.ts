// The parts of the command line's JSON that the extension reads.

export interface Location {
  file: string;
  line: number | null;
  /** A hash of the line's code at export. */
  line_digest?: string | null;
  /** The module that does the work, where the line is that of a normalisation folded into it. */
  cost_of?: string | null;
}

export interface Operator {
  id: number;
  name: string;
  layer: string;
  type: string | null;
  cost: number | null;
  share: number | null;
  macs: number | null;
  module: string | null;
  sources: string[];
  source_types: (string | null)[];
  locations: Location[];
  attributes: Partial<Record<string, string>>;
}

export interface Finding {
  code: string;
  message: string;
  remedy: string | null;
  operators: number[];
  file: string | null;
  line: number | null;
}

export interface Summary {
  label: string;
  basis: string;
  unit: string;
  operators: Operator[];
  findings: Finding[];
}

/** What `edgeprof report` prints. `inputs` has, for each summary, the path that it came from. */
export interface Report {
  schema: number;
  inputs: string[];
  summaries: Summary[];
  comparisons: { candidate: string; findings: Finding[] }[];
}

/** What `edgeprof run` and `edgeprof record` print. */
export interface Measurement {
  captures: string[];
}

/** What `edgeprof tune` prints. */
export interface Tuning extends Measurement {
  headline: string;
  winner: { model: string } | null;
  report: string | null;
}
