"""The registry of models. It names classes without importing them, so listing the choices needs no torch."""

AGGREGATORS = {
    "abmil": "milpe.models.aggregators.abmil:ABMIL",
    "clam-sb": "milpe.models.aggregators.clam:SingleBranchCLAM",
    "clam-mb": "milpe.models.aggregators.clam:MultiBranchCLAM",
    "dtfd": "milpe.models.aggregators.dtfd:DTFD",
    "sgmil": "milpe.models.aggregators.sgmil:SGMIL",
    "transmil": "milpe.models.aggregators.transmil:TransMIL",
    "dasmil": "milpe.models.aggregators.dasmil:DASMIL",
}
POSITIONS = {
    "none": "milpe.models.position:NoPosition",
    "sinusoidal": "milpe.models.position:Sinusoidal",
    "sinusoidal-2d": "milpe.models.position:Sinusoidal2d",
    "relative": "milpe.models.position:Relative",
    "modulated": "milpe.models.position:Modulated",
}
