from corpus_assets.cli.app import main

main()
