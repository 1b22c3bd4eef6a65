from holopool import Buffer
from holopool._cli.checks import races

Buffer.record_stream = lambda self, stream: None
print(*(finding.status for finding in races.run()))
