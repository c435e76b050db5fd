"""What a run returns and stores, as plain data. Nothing here renders it."""
