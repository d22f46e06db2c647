"""Print the first rows of a query as JSON arrays, after its column names."""

import json

from exitgate_agent.builtin.spreadsheets.scripts import common


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("sql")
    parser.add_argument("--limit", type=int, default=50, help="how many rows to print (default: 50)")
    options = parser.parse_args()
    names, rows = common.select(common.read_only(options.db), options.sql)
    for row in [names, *rows.fetchmany(max(options.limit, 1))]:
        print(json.dumps(row, ensure_ascii=False, default=bytes.hex))
    if rows.fetchone():
        print("There are more rows. Narrow the query, or raise --limit.")


if __name__ == "__main__":
    common.run(main)
