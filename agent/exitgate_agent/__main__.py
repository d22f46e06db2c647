from exitgate_agent.cli import main

main()
