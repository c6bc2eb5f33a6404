"""Who a card is: its rank, host, label, settings and groups, whichever form was read."""
