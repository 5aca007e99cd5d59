"""The registry of models. It names classes without importing them, so listing the choices needs no torch."""

AGGREGATORS = {
    "abmil": "milpe.models.aggregators.abmil:ABMIL",
    "clam-sb": "milpe.models.aggregators.clam:SingleBranchCLAM",
    "clam-mb": "milpe.models.aggregators.clam:MultiBranchCLAM",
    "dtfd": "milpe.models.aggregators.dtfd:DTFD",
    "sgmil": "milpe.models.aggregators.sgmil:SGMIL",
    "transmil": "milpe.models.aggregators.transmil:TransMIL",
    "dasmil": "milpe.models.aggregators.dasmil:DASMIL",
    "fastmipl": "milpe.models.aggregators.fastmipl:FastMIPL",
    "demipl": "milpe.models.aggregators.demipl:DEMIPL",
    "elimipl": "milpe.models.aggregators.demipl:ELIMIPL",
}
# For `milpe reproduce` alone: these are not held to the contract.
BASELINES = {
    "loss-attention": "milpe.models.baselines:LossAttention",
    "mivae": "milpe.models.baselines:MIVAE",
}
POSITIONS = {
    "none": "milpe.models.position:NoPosition",
    "sinusoidal": "milpe.models.position:Sinusoidal",
    "sinusoidal-2d": "milpe.models.position:Sinusoidal2d",
    "relative": "milpe.models.position:Relative",
    "modulated": "milpe.models.position:Modulated",
}
