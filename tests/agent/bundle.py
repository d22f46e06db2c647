import hashlib
import io
import json
import zipfile

SKILL = "---\nname: notes\ndescription: Take notes.\n---\nThe body of the skill.\n"


def bundle(entries=None, **metadata):
    """The files of notes@1.2, by their place in a source. An entry is a name or a ZipInfo."""
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in (entries or {"SKILL.md": SKILL}).items():
            archive.writestr(entry, content)
    digest = hashlib.sha256(data.getvalue()).hexdigest()
    metadata = {"format": 1, "name": "notes", "version": "1.2", "sha256": digest} | metadata
    return {"notes/1.2.json": json.dumps(metadata).encode(), "notes/1.2.zip": data.getvalue()}


def publish(origin, files):
    for place, data in files.items():
        origin.routes[f"/{place}"] = lambda handler, data=data: handler.reply(data)
