"""What people are shown, as typed records. Their fields are the released JSON, so none may go.

Times are RFC 3339. A record that is merged into another, or has optional keys, is a `TypedDict`.
"""
