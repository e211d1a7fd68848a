"""One offline HTML page about a result, and the tables that it shares with the terminal."""
