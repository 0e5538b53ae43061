"""Result records of the benchmarks, and their output as a table."""

import pandas as pd


def make_record(workload, value, limit, peer_value=None, peer_name=None, unit="s"):
    """Return one result. `limit` is the goal for `value`: a maximum, or a minimum for a speed-up."""
    return {
        "workload": workload,
        "skerry": value,
        "peer": peer_value,
        "peer_name": peer_name,
        "unit": unit,
        "target": limit,
    }


def print_records(records):
    """Print `records` as a table, with the ratio of the peer's value to Skerry's."""
    table = pd.DataFrame(list(records))
    if "peer" in table:
        table["ratio"] = table["peer"].astype(float) / table["skerry"]
    print(table.dropna(axis=1, how="all").to_string(index=False, float_format="{:.4g}".format), flush=True)
