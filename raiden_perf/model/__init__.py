"""Cases, suites, results, units and configuration: the nouns that every layer shares."""
