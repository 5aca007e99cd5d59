"""A DICOM node that scores what it receives, and sends the results to an archive.

    python examples/dicom_node.py BUNDLE ARCHIVE_HOST ARCHIVE_PORT

It keeps no queue: it answers the sender only once the archive has the results, so the sender's retry is the safety net.
"""

import sys
import threading
import warnings

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from milpe_runtime import Predictor
from milpe_runtime.pacs import Rules, process

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000


def serve(predictor, address, archive):
    def on_store(event):
        outcome = process(event.encoded_dataset(), predictor)
        print(outcome.status, outcome.reason, outcome.probabilities)
        if outcome.status == "failed":
            return CANNOT_UNDERSTAND
        return SUCCESS if all(send(result, archive) for result in outcome.results) else OUT_OF_RESOURCES

    node = AE("MILPE")
    for sop_class in Rules().sop_classes:
        node.add_supported_context(sop_class, ALL_TRANSFER_SYNTAXES)
    return node.start_server(address, block=False, evt_handlers=[(evt.EVT_C_STORE, on_store)])


def send(result, archive):
    client = AE("MILPE")
    client.add_requested_context(result.SOPClassUID)
    association = client.associate(*archive)
    try:
        return association.is_established and association.send_c_store(result).get("Status") == SUCCESS
    finally:
        association.release()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pydicom")  # they can quote the header
    serve(Predictor(sys.argv[1]), ("127.0.0.1", 11112), (sys.argv[2], int(sys.argv[3])))
    threading.Event().wait()
