"""moto's S3 on loopback, with the two things that moto lacks: it checks signatures, and its data outlasts an outage.

    python -m tests.support.moto_s3 PORT KEY SECRET

It listens on reading the line `up`, stops listening on `down`, and answers each line once it has.
"""

import re
import sys
import threading

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

AUTHORIZATION = re.compile(r"Credential=(.+?)/\d+/(.+?)/.*SignedHeaders=(.+?), *Signature=(\w+)")
REFUSAL = "<Error><Code>SignatureDoesNotMatch</Code><Message>The signature does not match.</Message></Error>"


def is_signed(request, credentials):
    if not (found := AUTHORIZATION.search(request.headers.get("Authorization", ""))):
        return False
    key, region, names, signature = found.groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    signed = AWSRequest(request.method, f"http://{request.host}{request.environ['RAW_URI']}", headers)
    signed.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = S3SigV4Auth(credentials, "s3", region)
    expected = signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed)
    return (key, signature) == (credentials.access_key, expected)


def serve(port, credentials):
    store = create_backend_app("s3")

    def application(environ, start_response):
        is_allowed = is_signed(Request(environ), credentials)
        return (store if is_allowed else Response(REFUSAL, 403, mimetype="application/xml"))(environ, start_response)

    for line in sys.stdin:
        if line.strip() == "up":
            server = make_server("127.0.0.1", port, application, threaded=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
        else:
            server.shutdown()
            server.server_close()
        print(flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Credentials(*sys.argv[2:]))
