"""This module lists the words that carry a language's grammar and say nothing about a topic."""

from collections.abc import Mapping

_LEAST_SHARE = 0.04  # A language's function words make up a quarter or more of its prose, and few of any other's.

# scikit-learn's list has these words, which can be what a document is about, and lacks the next.
_NOT_FUNCTION_WORDS = """amount back bill bottom call cry describe detail empty fill find fire front full interest mill
    move name part serious show side sincere system thick thin top"""
_MORE_ENGLISH = "did does doing got having just ll really shall theirs ve"

_OTHER_LANGUAGES = {
    "Dutch": """aan al als ben bij dan dat de deze die dit door dus een en er geen haar had heb hebben heeft het hij
        hoe hun ik in is je kan kunnen maar me meer met mij mijn naar niet nog nu of om onder ook op over te tot uit
        van veel voor waar was wat we wel werd wij wil worden wordt zal ze zich zij zijn zo zou""",
    "French": """ai au aussi aux avait avec avez avoir avons bien car ce cela ces cet cette comme dans de depuis des
        donc dont du elle elles en entre est et eu fait il ils je la le les leur lui ma mais me mes moi mon même ne nos
        notre nous on ont ou où par pas peu peut plus pour qu quand que qui sa sans se ses si son sont suis sur te tous
        tout toute très tu un une vos votre vous ça étaient était été être""",
    "German": """aber alle alles als also am an auch auf aus bei beim bin bis da dann das dass daß dem den denn der des
        die diese diesem diesen dieser dieses doch du durch ein eine einem einen einer eines er es etwas für gibt habe
        haben hat hatte ich ihm ihn ihnen ihr ihre im immer in ist kann kein keine können man mehr mein meine meinem
        meinen meiner mich mir mit muss nach nicht nichts noch nun nur ob oder ohne schon sehr sein seine sich sie sind
        so um und uns unter vom von vor war waren was weil wenn wer werden wie wieder wir wird wo wurde zu zum zur
        über""",
    "Italian": """ad agli ai al alla alle anche che chi ci come con cui da dal dalla degli dei del dell della delle di
        ed era essere gli ha hanno ho il in io la le lo loro ma mi mia mio molto ne nel nell nella noi non ogni per
        perché più poi quando quello questa questo se si sia solo sono stata stato su sua sul sulla suo ti tra tutti
        tutto un una uno""",
    "Portuguese": """ao aos as até com como da das de do dos ela ele eles em entre era essa esse esta este está eu foi
        há isso já mais mas me meu minha muito na nas nem no nos não os ou para pela pelo por porque quando que quem se
        sem ser seu sua são só também tem ter um uma você às""",
    "Russian": """без бы был была были было быть вам вас во вот все всё вы где да для до его ее если есть еще ещё её же
        за из или им их как когда кто ли меня мне может мой мы на нас не нет ни но он она они оно от очень по под после
        при себя со так там то того только ты уже чем что чтобы эта эти это этого этот""",  # noqa: RUF001
    "Spanish": """al algo como con cuando de del desde donde el ella ellos en entre era es esa ese eso esta este esto
        está están fue ha han hasta hay he la las le les lo los me mi mis muy más ni no nos para pero por porque que
        qué se ser si sin sobre son su sus también te tiene todo todos tu un una uno unos ya yo él""",
}


def stop_words_for(counts: Mapping[str, int]) -> tuple[set[str], list[str]]:
    """Return the stop words for a collection with these word `counts`, and their languages. English always counts.

    A word counts as a sign of only one language, the commonest that has it, since neighbours share many.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = set(ENGLISH_STOP_WORDS).difference(_NOT_FUNCTION_WORDS.split()).union(_MORE_ENGLISH.split())
    languages, least = ["English"], _LEAST_SHARE * sum(counts.values())
    lists = {language: set(own.split()) for language, own in _OTHER_LANGUAGES.items()}
    while True:
        uses = {language: [counts.get(word, 0) for word in own - words] for language, own in lists.items()}
        # One word proves nothing, since "die" or "car" may be an English collection's subject.
        signs = {language: sum(own) - max(own, default=0) for language, own in uses.items()}
        if signs[language := max(signs, key=signs.__getitem__)] <= least:
            return words, languages
        words |= lists[language]
        languages.append(language)
