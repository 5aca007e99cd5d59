"""The registry of models. It names classes without importing them, so listing the choices needs no torch."""

AGGREGATORS = {
    "abmil": "milpe.models.aggregators.abmil:ABMIL",
    "transmil": "milpe.models.aggregators.transmil:TransMIL",
}
POSITIONS = {
    "sinusoidal": "milpe.models.position:Sinusoidal",
    "none": "milpe.models.position:NoPosition",
}
