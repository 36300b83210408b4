"""An MCP server for a made-up shop's orders."""

from mcp.server.fastmcp import FastMCP
from mcp.types import ToolAnnotations

ORDERS = {1042: "two brass cleats, sent as parcel PX-7731", 1043: "one bilge pump, sent as parcel PX-7790"}
PARCELS = {"PX-7731": "held at the Bergen depot by a storm, due on Friday", "PX-7790": "delivered on Monday"}
# The gateway retries only the tools that say it is safe.
READ_ONLY = ToolAnnotations(readOnlyHint=True)

server = FastMCP("orders", log_level="WARNING")


@server.tool(annotations=READ_ONLY)
def find_order(number: int) -> str:
    """Says what an order holds, and which parcel it is in."""
    if number not in ORDERS:
        raise ValueError(f"there is no order {number}")
    return f"Order {number}: {ORDERS[number]}."


@server.tool(annotations=READ_ONLY)
def track_parcel(reference: str) -> str:
    """Says where a parcel is, given text that has its code, such as PX-1234."""
    for code, whereabouts in PARCELS.items():
        if code in reference:
            return f"Parcel {code}: {whereabouts}."
    raise ValueError("no parcel has that code")


if __name__ == "__main__":
    server.run()
