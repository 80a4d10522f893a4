"""Synthetic example tables, with fictitious names and injected errors."""

from rowdist.demo.expense_claims import expenses
from rowdist.demo.shop_orders import orders

__all__ = ["expenses", "orders"]
