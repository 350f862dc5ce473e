from xbaton._cli import main

main()
