"""List the packages that provide well-known programs and Python modules.

A package's name is never guessed, because anyone could have published a package under a similar name.
"""

from typing import NamedTuple


class Package(NamedTuple):
    """A package, and the package manager that installs it."""

    manager: str  # "apt", "pip" or "npm"
    name: str


def _parse_table(text: str) -> dict[str, str]:
    """Parse words into a map from a name to its package.

    The word `a,b=c` means that the package c provides a and b. A word without `=` is its own package.
    """
    packages = {}
    for word in text.split():
        names, _, package = word.partition("=")
        for name in names.split(","):
            packages[name] = package or name
    return packages


# Maps the name that Python code imports to the package on PyPI.
MODULES = _parse_table("""
    aiohttp altair anndata anthropic astropy Bio=biopython bokeh boto3 bs4=beautifulsoup4 cairosvg chardet
    click cryptography cv2=opencv-python-headless dateutil=python-dateutil defusedxml docx=python-docx
    dotenv=python-dotenv duckdb fastapi fitz,pymupdf=pymupdf flask fpdf=fpdf2 geopandas graphviz h5py httpx
    hypothesis imageio jinja2 jsonschema lxml markdown markitdown matplotlib mcp nbformat networkx nltk numpy
    openai openpyxl pandas pdf2image pdfminer=pdfminer.six pdfplumber PIL=pillow pikepdf playwright plotly
    polars pptx=python-pptx psutil psycopg2=psycopg2-binary pyarrow pydantic pydub pygments pypdf PyPDF2
    pypdfium2 pytesseract pytest pytz qrcode rdkit redis reportlab requests rich scipy seaborn shapely six
    skimage=scikit-image sklearn=scikit-learn sqlalchemy statsmodels sympy tabulate toml tqdm typer uvicorn
    weasyprint xarray xlrd xlsxwriter yaml=pyyaml
""")

_APT_PROGRAMS = _parse_table("""
    7z=p7zip-full bc cargo clang cmake composer convert,identify,magick,mogrify=imagemagick dig=dnsutils
    dot=graphviz exiftool=libimage-exiftool-perl ffmpeg,ffprobe=ffmpeg file g++ gcc gdb gh gifsicle
    go,gofmt=golang-go gs=ghostscript inkscape java,javac=default-jdk-headless libreoffice,soffice=libreoffice
    make mvn=maven mysql=default-mysql-client nc=netcat-openbsd node=nodejs npm,npx=npm ocrmypdf pandoc patch
    pdffonts,pdfimages,pdfinfo,pdftocairo,pdftohtml,pdftoppm,pdftotext,pdfunite=poppler-utils
    pdflatex=texlive-latex-recommended pdftk=pdftk-java php=php-cli psql=postgresql-client qpdf
    redis-cli=redis-tools rg=ripgrep rsvg-convert=librsvg2-bin rsync ruby rustc shellcheck sox sqlite3
    ssh=openssh-client tesseract=tesseract-ocr tmux tree wget xmllint=libxml2-utils xxd xz=xz-utils yq zip
""")
_PIP_PROGRAMS = _parse_table("black flake8 markitdown mypy pytest ruff semgrep uv,uvx=uv yamllint yt-dlp")
# Maps a program to the package that provides it.
PROGRAMS = {
    **{program: Package("apt", name) for program, name in _APT_PROGRAMS.items()},
    **{program: Package("pip", name) for program, name in _PIP_PROGRAMS.items()},
}
APT_PACKAGES = frozenset(_APT_PROGRAMS.values())

# Maps a tool that builds a project to the file that defines such a project.
BUILD_TOOLS = _parse_table("""
    cargo,rustc=Cargo.toml cmake=CMakeLists.txt composer=composer.json go,gofmt=go.mod make=Makefile
    mvn=pom.xml npm,npx=package.json
""")

# Maps a Python module to the program that it calls, which must be installed too.
WRAPPED_PROGRAMS = _parse_table("graphviz=dot pdf2image=pdftoppm pydub=ffmpeg pytesseract=tesseract")
# Maps a Homebrew package to its Debian package, where the name is neither Debian's nor a program's.
HOMEBREW_TO_APT = _parse_table("poppler=poppler-utils")
