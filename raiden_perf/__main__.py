from raiden_perf.cli.main import main

main()
