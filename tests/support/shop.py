"""The example shop, with its data in a directory of the test's."""

import os
from pathlib import Path

from support.projects import Project

ROOT = Path(__file__).parents[2]
MANAGE = ROOT / "manage.py"


class Shop(Project):
    def __init__(self, root):
        super().__init__(root)
        self.environment |= {"DJANGO_SETTINGS_MODULE": "shop.settings", "SHOP_DIR": str(root)}
        self.environment["PYTHONPATH"] += f"{os.pathsep}{ROOT / 'examples'}"

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close(self.root)
