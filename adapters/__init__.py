"""All that knows a particular array library. Each module is imported only when its library is used."""
