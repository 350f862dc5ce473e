// Types for the scripts' JSDoc comments. `make lint` generates `Api` from the daemon's models.

type Page = import("./page.js").Page;
type Reply<Route> = Route extends keyof Api.Data ? Api.Data[Route] : any;

/** `kind` is the cells' CSS class. A column with a `key` can be sorted by that value. */
type Column<Row> = { title: unknown; cell(row: Row): unknown; kind?: string; key?(row: Row): any };

/** What a chart shows. A band is one row, or several adjacent rows that share a few pixels. */
interface Plot {
  title: string;
  /** Where the x axis starts and ends. */
  extent: number[];
  /** The smallest meaningful distance on the axis. */
  resolution: number;
  /** Whether the axis counts cells, rather than time. */
  isDiscrete?: boolean;
  tickLabel(x: number, tickSpacing: number): string;
  paint(pen: any, band: Api.SourceReport[], top: number, height: number): void;
  /** Choose the source that represents a band at `x`. */
  pick(band: Api.SourceReport[], x: number): Api.SourceReport;
  describe(source: Api.SourceReport, x: number): string;
}
