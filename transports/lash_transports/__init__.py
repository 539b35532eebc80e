"""Provider wires, HTTP and MCP."""
