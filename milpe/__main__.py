from milpe.cli import main

main(prog_name="milpe")
