from dueline_services.cli import main

main()
