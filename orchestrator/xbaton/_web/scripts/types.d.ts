// Types for the scripts' JSDoc comments. `make lint` generates `Api` from the daemon's models.

type Page = import("./page.js").Page;
type Reply<Route> = Route extends keyof Api.Data ? Api.Data[Route] : any;

/** `kind` is the cells' CSS class. A column with a `key` can be sorted by that value. */
type Column<Row> = { title: unknown; cell(row: Row): unknown; kind?: string; key?(row: Row): any };

/** What a chart shows. A band is one row, or several adjacent rows that share a few pixels. */
interface Plot<Row = any> {
  title: string;
  /** Where the x axis, which counts cells, starts and ends. */
  extent: number[];
  tickLabel(x: number, tickSpacing: number): string;
  paint(pen: any, band: Row[], top: number, height: number): void;
  /** Choose the source that represents a band at `x`. */
  pick(band: Row[], x: number): Row;
  describe(source: Row, x: number): string;
  /** Return the place that is drawn at `x`, where cells share pixels. `scale` is pixels per cell. */
  snap?(band: Row[], x: number, scale: number): number;
  /** Called when a cell is clicked, or Enter is pressed on it. */
  open?(source: Row, x: number): void;
}
