"""DICOM radiographs for the PACS tests."""

import numpy as np
import pydicom
from pydicom.uid import DigitalXRayImageStorageForPresentation, generate_uid

from milpe_runtime.synthetic import synthetic_image


def radiograph(pixels=None, seed=0, photometric="MONOCHROME2", bits=12, **tags):
    """A frontal chest DX. A tag given as ... is left out."""
    pixels = synthetic_image(96, 64, seed=seed)[..., 0].astype(np.uint16) * 16 if pixels is None else pixels
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(pixels, photometric, bits)
    usual = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": DigitalXRayImageStorageForPresentation,
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "Modality": "DX",
        "PatientName": "Secret^Name",
        "PatientID": f"MRN{seed:05}",
        "PatientBirthDate": "19600102",
        "PatientSex": "F",
        "StudyDate": "20270104",
        "StudyTime": "101500",
        "StudyID": "1",
        "BodyPartExamined": "CHEST",
        "ViewPosition": "PA",
    }
    dataset.update({name: value for name, value in (usual | tags).items() if value is not ...})
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    return dataset


def saved(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path
