"""Why a lot, wafer or period lost yield."""
