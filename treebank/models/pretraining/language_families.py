"""A two-level genealogical classification of languages: family and branch.

Codes are ISO 639-1 if there is one, else ISO 639-3, plus UD's own, such as `sme` and the private-use `q..`
codes. The classification serves cross-lingual transfer, so a creole or a constructed language is listed
with its lexifier, and a code-switching pair with the first language of its UD name. Isolates are omitted.
"""

_CODES_BY_FAMILY_AND_BRANCH = {
    "Afro-Asiatic": {
        "Berber": "kab rif shi taq thv tmh tzm zgh",
        "Chadic": "gqa ha say",
        "Cushitic": "aa bej drs om sid so",
        "Egyptian": "cop egy",
        "Omotic": "wal",
        "Semitic": "acm aeb afb aii ajp akk am apc ar arb arc ary arq arz gez hbo he mt phn qaf syc syr ti "
        "tig tru uga",
    },
    "Algic": {"Algonquian": "arp bla chy cr crk mic oj"},
    "Arawakan": {"Central": "unk", "Northern": "arw cab guc", "Southern": "ame apu cni"},
    "Arawan": {"Madi": "jaa", "Paumari": "pad"},
    "Austroasiatic": {
        "Khasian": "kha pbv",
        "Khmeric": "km",
        "Monic": "mnw",
        "Munda": "hoc sat unr",
        "Vietic": "mtq vi",
    },
    "Austronesian": {
        "Barito": "mg",
        "Central Malayo-Polynesian": "tdt tet",
        "Chamorro": "ch",
        "Formosan": "ami pwn tay trv",
        "Javanese": "jv",
        "Malayo-Sumbawan": "ace ban bew bjn iba id mad min ms sas su zsm",
        "Northwest Sumatran": "bbc btx nia",
        "Oceanic": "fj gil haw ho meu mh mi na rap sm to tvl ty",
        "Philippine": "bcl bgs bik ceb fil gor hil ifb ilo mbt mrw pag pam tl tsg war",
        "South Sulawesi": "bug mak",
    },
    "Aymaran": {"Aymara": "ay"},
    "Bororoan": {"Bororoan": "bor umo"},
    "Cariban": {"Guianan": "apy car"},
    "Chibchan": {"Isthmic": "bzd cjp cuk gym sab", "Magdalenic": "arh kog", "Pesh": "pay"},
    "Chukotko-Kamchatkan": {"Chukotkan": "ckt kpy", "Kamchatkan": "itl"},
    "Dravidian": {"Northern": "brh kru", "South-Central": "gon qte te", "Southern": "kfa kn ml ta tcy"},
    "Eskimo-Aleut": {"Aleut": "ale", "Inuit": "ik iu kl", "Yupik": "ess esu"},
    "Guaicuruan": {"Kadiweu": "kbc", "Southern": "moc tob"},
    "Hmong-Mien": {"Hmongic": "hmn hnj mww", "Mienic": "ium"},
    "Indo-European": {
        "Albanian": "aae aln als sq",
        "Anatolian": "hit hlu xlc",
        "Armenian": "axm hy hyw xcl",
        "Baltic": "lt ltg lv prg sgs",
        "Celtic": "br cy ga gd gv kw mga pgl sga wlm",
        "Germanic": "af ang bar bi da de dum en enm fo frr fy gmh gml goh got gsw is jam kri ksh lb li nb "
        "nds nl nn no non osx ovd pcm pdc pdt pis qfn sco srn stq sv swg tpi vls vo yi zea",
        "Hellenic": "cpg el gmy grc pnt tsd xpg",
        "Indo-Aryan": "anp as awa bgc bho bn bpy doi dv gbm gom gu hi hif hne kfx kfy kok ks mag mai mjl mr "
        "mwr ne or pa pi pnb pra qhe raj rhg rmc rmn rmy rom sa sd si skr syl trw ur xnr",
        "Iranian": "ae bal ckb diq fa glk hac kfm kmr ku lrc mzn nyq os pal peo pes prs ps sdh sgh sog soj "
        "tg tly ttt wbl zza",
        "Italic": "an ast ca cbk co crs egl eo es ext fr frm fro frp fur gcf gcr gl ht ia ie io it kea la "
        "lad lij lld lmo mfe mwl nap nrf oc osc osp pap pcd pln pms pro pt qee rcf rgn rm ro rup sc scn vec "
        "wa xum",
        "Slavic": "be bg bs cnr cs csb cu dsb hr hsb mk orv pl qpm rsk ru rue sh sk sl sr szl uk",
        "Tocharian": "txb xto",
    },
    "Iroquoian": {"Northern": "moh one see", "Southern": "chr"},
    "Japonic": {"Japanese": "ja ojp", "Ryukyuan": "mvi ryu"},
    "Kartvelian": {"Georgian": "ka oge", "Svan": "sva", "Zan": "lzz xmf"},
    "Khoe-Kwadi": {"Khoe": "naq"},
    "Koreanic": {"Korean": "jje ko okm"},
    "Kra-Dai": {"Kam-Sui": "kmc", "Tai": "blt lo nod shn th tts za"},
    "Macro-Je": {"Je": "kgp txu xav"},
    "Mande": {"Eastern": "dnj", "Western": "bm dyu kpe men mnk mxx nqo snk sus vai"},
    "Mayan": {
        "Cholan-Tzeltalan": "ctu tzh tzo",
        "Quichean-Mamean": "cak kek mam quc usp",
        "Yucatecan": "yua",
    },
    "Mongolic": {"Central": "bua bxr khk mn mvf xal", "Dagur": "dta", "Shirongolic": "mjg peh sce"},
    "Muskogean": {"Eastern": "mus", "Western": "cho cic"},
    "Na-Dene": {"Athabaskan": "apw chp dgr gwi nv", "Tlingit": "tli"},
    "Nakh-Daghestanian": {
        "Avar-Andic": "ani av",
        "Lak-Dargwa": "dar lbe",
        "Lezgic": "agx aqc lez rut tab tkr udi",
        "Nakh": "bbl ce inh",
        "Tsezic": "ddo",
    },
    "Niger-Congo": {
        "Adamawa-Ubangi": "gya ndi sg",
        "Atlantic": "dyo ff fuv srr tem wo",
        "Bantoid": "bas bav bem cgg dua ewo hz kam kg ki kj kmb ktu lg ln loz lu lua nd ndg ng nr nso ny nyn "
        "rn ruc rw sn ss st sw swh tiv tn ts tum umb ve xh xog zu",
        "Cross River": "efi ibb",
        "Gur": "dag kbp kfz mos",
        "Kwa": "ak bci ee fat fon gaa tw",
        "Volta-Niger": "bin ig nup yo",
    },
    "Nilo-Saharan": {
        "Nilotic": "ach din kln laj luo mas nus teo",
        "Nubian": "fia onw",
        "Saharan": "knc kr",
        "Songhay": "dje ses",
    },
    "Northwest Caucasian": {"Abkhaz-Abaza": "ab abq", "Circassian": "ady kbd"},
    "Oto-Manguean": {"Mixtecan": "cux mig mix trc", "Oto-Pamean": "maz ote", "Zapotecan": "zai zap"},
    "Pama-Nyungan": {"Arandic": "aer", "Southeastern": "wrh zmu", "Western": "pjt wbp"},
    "Pano-Tacanan": {"Panoan": "cbr cbs shp", "Tacanan": "ese"},
    "Quechuan": {"Quechua": "qu quh quy quz qxp"},
    "Sepik": {"Walio": "tww"},
    "Sign languages": {
        "British": "asf bfi nzs",
        "French": "ase dse fsl ise",
        "German": "gsg",
        "Spanish": "ssp",
        "Swedish": "fse swl",
    },
    "Sino-Tibetan": {
        "Bodic": "bft bo dz lbj prx taj xct",
        "Bodo-Garo": "brx grt trp",
        "Burmo-Qiangic": "ii lhu lis my rki txg",
        "Himalayish": "ctn lif new",
        "Jingpho": "kac",
        "Karenic": "ksw pwo",
        "Kuki-Chin-Naga": "cnh lus mni njo nmf",
        "Sinitic": "cdo cmn dng gan hak hsn lzh nan och wuu yue zh",
    },
    "Siouan": {"Mississippi Valley": "dak lkt osa", "Missouri River": "cro"},
    "Tangkic": {"Southern": "gcd gyd"},
    "Tungusic": {"Ewenic": "eve evn neg oac ude", "Jurchenic": "mnc sjo", "Nanaic": "gld ulc"},
    "Tupian": {
        "Maweti-Guarani": "eme gn gub gug gun kgk tpn urb yrl",
        "Munduruku": "myu",
        "Ramarama": "arr",
        "Tupari": "aqz mpu",
    },
    "Turkic": {
        "Karluk": "chg ug uz",
        "Kipchak": "ba crh kaa kdr kk krc kum ky nog tt",
        "Oghur": "cv",
        "Oghuz": "az azb gag ota qtd qti tk tr",
        "Siberian": "alt cjs dlg kjh otk sah tyv",
    },
    "Uralic": {
        "Finnic": "et fi fit fkv izh krl liv lud olo vep vot vro",
        "Mari": "chm mhr mrj",
        "Mordvinic": "mdf myv",
        "Permic": "koi kpv kv udm",
        "Sami": "se sjd sje sju sma sme smj smn sms",
        "Samoyedic": "enf nio sel xas yrk",
        "Ugric": "hu kca mns",
    },
    "Uto-Aztecan": {"Nahuan": "azz nah nch nci nhe nhi ppl", "Northern": "com hop", "Sonoran": "hch tar yaq"},
    "Yuman": {"River": "mov yum"},
}

_LINEAGES = {
    code: (family, branch)
    for family, codes_by_branch in _CODES_BY_FAMILY_AND_BRANCH.items()
    for branch, codes in codes_by_branch.items()
    for code in codes.split()
}


def get_lineage(language: str) -> tuple[str, ...]:
    """Return `(family, branch)` for the code `language`, or `()` if it is unknown or an isolate."""
    return _LINEAGES.get(language, ())


def compute_relatedness(first: str, second: str) -> int:
    """Return 2 if the language codes share a branch, 1 if they share only a family, and 0 otherwise."""
    first_lineage, second_lineage = get_lineage(first), get_lineage(second)
    if not first_lineage or first_lineage[:1] != second_lineage[:1]:
        return 0
    return 2 if first_lineage == second_lineage else 1
