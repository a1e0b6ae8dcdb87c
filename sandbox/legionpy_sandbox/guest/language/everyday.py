"""The standard modules that do more than compute, as snippets see them.

Each is imported, patched and narrowed when a snippet first asks for it, so a sandbox pays only
for those that it uses. Only what is named here is offered: whatever a new Python adds stays out.
"""

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType

from legionpy_sandbox.guest.language import (
    everyday_patches,
    file_guards,
    introspection,
    os_module,
    sys_module,
)

_LEVELS = "CRITICAL DEBUG ERROR FATAL INFO NOTSET WARN WARNING"
_PARSERS = "BytesFeedParser BytesHeaderParser BytesParser FeedParser HeaderParser Parser"

# A name that ends in * stands for all that start so, and * alone for all that is public.
_MEMBERS = {
    "ast": """NodeTransformer NodeVisitor copy_location dump fix_missing_locations get_docstring
        get_source_segment increment_lineno iter_child_nodes iter_fields literal_eval parse unparse
        walk Bytes NameConstant Num Str""",
    "bz2": "BZ2Compressor BZ2Decompressor BZ2File compress decompress open",
    "codecs": """BOM* decode encode escape_decode escape_encode getdecoder getencoder
        getincrementaldecoder getincrementalencoder getreader getwriter iterdecode iterencode lookup
        open""",
    "colorsys": "*",
    "configparser": """BasicInterpolation ConfigParser DEFAULTSECT Duplicate* Error
        ExtendedInterpolation Interpolation* MissingSectionHeaderError NoOptionError NoSectionError
        ParsingError RawConfigParser SectionProxy""",
    "email": "message_from_*",
    "email.charset": "BASE64 Charset QP SHORTEST",
    "email.encoders": "encode_*",
    "email.errors": "*",
    "email.generator": "BytesGenerator DecodedGenerator Generator",
    "email.header": "Header decode_header make_header",
    "email.headerregistry": "Address Group",
    "email.iterators": "body_line_iterator typed_subpart_iterator walk",
    "email.message": "EmailMessage MIMEPart Message",
    "email.mime": "",
    "email.mime.application": "MIMEApplication",
    "email.mime.audio": "MIMEAudio",
    "email.mime.base": "MIMEBase",
    "email.mime.image": "MIMEImage",
    "email.mime.message": "MIMEMessage",
    "email.mime.multipart": "MIMEMultipart",
    "email.mime.nonmultipart": "MIMENonMultipart",
    "email.mime.text": "MIMEText",
    "email.parser": _PARSERS,
    "email.policy": "Compat32 EmailPolicy HTTP SMTP SMTPUTF8 compat32 default strict",
    "email.utils": """COMMASPACE collapse_rfc2231_value decode_params decode_rfc2231 encode_rfc2231
        format_datetime formataddr formatdate getaddresses mktime_tz parseaddr parsedate
        parsedate_to_datetime parsedate_tz quote unquote""",
    "errno": "E* errorcode",
    "fnmatch": "filter filterfalse fnmatch fnmatchcase translate",
    "glob": "escape glob has_magic iglob translate",
    "graphlib": "CycleError TopologicalSorter",
    "gzip": "BadGzipFile GzipFile compress decompress open",
    "hmac": "HMAC compare_digest digest new",
    "inspect": "BoundArguments Parameter Signature cleandoc",
    "ipaddress": """AddressValueError IPv4* IPv6* NetmaskValueError collapse_addresses
        get_mixed_type_key ip_* summarize_address_range v4_int_to_packed v6_int_to_packed""",
    "logging": f"""{_LEVELS} BASIC_FORMAT FileHandler Filter Formatter Handler LogRecord Logger
        LoggerAdapter NullHandler StreamHandler addLevelName basicConfig captureWarnings critical
        debug disable error exception fatal getLevelName getLevelNamesMapping getLogger info log
        makeLogRecord root shutdown warn warning""",
    "logging.handlers": "BufferingHandler MemoryHandler Rotating* TimedRotating*",
    "lzma": """CHECK_* FILTER_* FORMAT_* LZMA* MF_* MODE_* PRESET_* compress decompress
        is_check_supported open""",
    "mimetypes": "add_type encodings_map guess_* init suffix_map types_map",
    "os": """F_OK O_APPEND O_CREAT O_EXCL O_RDONLY O_RDWR O_TRUNC O_WRONLY PathLike R_OK SEEK_CUR
        SEEK_END SEEK_SET W_OK X_OK altsep curdir devnull error extsep fdopen fsdecode
        fsencode fspath linesep link makedirs mkdir name pardir pathsep remove removedirs rename
        renames replace rmdir sep stat_result strerror symlink unlink walk""",
    "os.path": """abspath altsep basename commonpath commonprefix curdir dirname exists expanduser
        extsep getsize isabs isdir isfile islink ismount join lexists normcase normpath pardir
        pathsep realpath relpath samefile samestat sep split splitdrive splitext splitroot""",
    "pathlib": "Path PosixPath Pure* UnsupportedOperation WindowsPath",
    "secrets": "SystemRandom choice compare_digest randbelow randbits token_*",
    "shlex": "join quote shlex split",
    "shutil": """Error ReadError SameFileError SpecialFileError copy copy2 copyfile copyfileobj
        copytree get_archive_formats get_unpack_formats ignore_patterns make_archive move rmtree
        unpack_archive""",
    "sqlite3": """Binary Blob Connection Cursor DataError DatabaseError Date Error IntegrityError
        InterfaceError InternalError NotSupportedError OperationalError PARSE_* PrepareProtocol
        ProgrammingError Row SQLITE_* Time Timestamp Warning apilevel complete_statement connect
        paramstyle register_adapter register_converter sqlite_version sqlite_version_info""",
    "stat": "ST_* S_* filemode",
    "sys": """byteorder exc_info exception exit float_info get_int_max_str_digits getdefaultencoding
        getfilesystemencoding getrecursionlimit getsizeof hexversion int_info intern maxsize
        hash_info maxunicode platform set_int_max_str_digits version version_info""",
    "tarfile": """AbsoluteLinkError AbsolutePathError CompressionError DEFAULT_FORMAT DIRTYPE
        ExtractError FilterError GNU_FORMAT HeaderError LNKTYPE LinkOutsideDestinationError
        OutsideDestinationError PAX_FORMAT REGTYPE ReadError SYMTYPE SpecialFileError StreamError
        TarError TarFile TarInfo USTAR_FORMAT data_filter is_tarfile open tar_filter""",
    "tempfile": """NamedTemporaryFile SpooledTemporaryFile TemporaryDirectory TemporaryFile
        gettempdir gettempprefix mkdtemp mkstemp mktemp""",
    "tomllib": "TOMLDecodeError load loads",
    "traceback": """TracebackException extract_stack extract_tb format_exc format_exception
        format_exception_only format_list format_stack format_tb print_exc print_exception
        print_stack print_tb""",
    "types": """AsyncGeneratorType BuiltinFunctionType BuiltinMethodType CoroutineType EllipsisType
        FunctionType GeneratorType GenericAlias LambdaType MappingProxyType MethodType ModuleType
        NoneType NotImplementedType SimpleNamespace TracebackType UnionType""",
    "warnings": "catch_warnings filterwarnings resetwarnings simplefilter warn",
    "xml": "",
    "xml.etree": "",
    "xml.etree.ElementTree": """Comment Element ElementTree PI ParseError ProcessingInstruction
        QName SubElement TreeBuilder XML XMLID XMLParser XMLPullParser canonicalize dump fromstring
        fromstringlist indent iselement iterparse parse register_namespace tostring tostringlist""",
    "zipfile": "BadZipFile BadZipfile LargeZipFile ZIP_* ZipFile ZipInfo error is_zipfile",
    "zlib": """DEF* MAX_WBITS ZLIB_* Z_* adler32 compress compressobj crc32 decompress decompressobj
        error""",
}
_ADDED: dict[str, Callable[[], Mapping[str, object]]] = {
    "ast": introspection.node_classes,
    "email.utils": everyday_patches.email_utilities,
    "inspect": introspection.members,
    "os": os_module.members,
    "os.path": os_module.path_members,
    "sys": sys_module.members,
}

# These reach no file, so a worker that uses only them runs without the audit hook.
_WITHOUT_FILES = frozenset(
    {"colorsys", "errno", "fnmatch", "graphlib", "hmac", "ipaddress", "secrets", "stat", "sys"}
    | {"tomllib", "types", "zlib"}
)


def builders(own: Mapping[str, Mapping[str, object]]) -> dict[str, Callable[[], ModuleType]]:
    """`own` has the members of those that are written anew, and owe nothing to the real ones."""
    return {
        **{path: partial(_narrowed, path) for path in _MEMBERS},
        **{path: partial(_module, path, None, members) for path, members in own.items()},
    }


def _narrowed(path: str) -> ModuleType:
    if path not in _WITHOUT_FILES:
        file_guards.install()
    real = importlib.import_module(path)
    everyday_patches.apply(path.partition(".")[0])
    everyday_patches.apply(path)
    wanted = _MEMBERS[path].split()
    prefixes = tuple(name[:-1] for name in wanted if name.endswith("*"))
    members = {
        name: value
        for name, value in vars(real).items()
        if name in wanted or (name.startswith(prefixes) and not name.startswith("_"))
        if not isinstance(value, ModuleType)
    }
    if path in _ADDED:
        members |= _ADDED[path]()
    return _module(path, real.__doc__, members)


def _module(path: str, doc: str | None, members: Mapping[str, object]) -> ModuleType:
    module = (sys_module.Sys if path == "sys" else ModuleType)(path, doc)
    vars(module).update(members, __all__=tuple(members))
    return module
