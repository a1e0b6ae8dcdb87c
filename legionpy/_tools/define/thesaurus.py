"""Everyday English beside the words that programmers choose. None of it is for one API."""

STOP_WORDS = """
    a about after again ahead also am an and any anything are as assist at be because been before
    being but by can could did do does doing don for from had has have having he hello help her
    here hey hi him his how i if in into is it its just kindly let like ll may me might mine much
    must need no now of on once onto or our out please re really s shall she should so some
    something such sure t than thank thanks that the their them then there these they this those
    to too up us ve very want was we well were what when where whether which while who whom whose
    why will wish with would you your d m
"""

# Each line holds words that can stand for each other.
SYNONYMS = """
    create make new add generate build start open register
    create write compose draft
    add append insert put attach include push
    get read show fetch see view retrieve list display describe
    get obtain load download receive pull
    check verify validate test confirm ensure
    describe info information detail status summary overview stat
    update change edit modify set alter adjust amend revise fix correct patch
    set configure put assign specify
    delete remove drop clear erase discard destroy purge wipe flush empty trash
    remove detach revoke withdraw kick strip exclude
    search find look lookup query locate seek discover browse
    filter select match where keep
    run start trigger execute launch invoke begin initiate
    stop cancel end abort halt terminate kill quit
    close finish complete resolve done
    pause suspend hold snooze mute silence
    resume continue
    retry rerun repeat restart redo reboot
    send post submit share publish broadcast
    send deliver dispatch forward transmit
    notify alert remind warn tell inform
    reply answer respond response
    ask request
    save store write persist export dump record
    upload put import
    copy duplicate clone replicate
    duplicate repeated identical
    move transfer relocate shift migrate rename
    replace substitute swap switch exchange overwrite
    merge combine join concatenate unite union
    split divide separate break partition
    sort order rank arrange
    group aggregate cluster
    compare difference diff contrast
    convert transform translate cast turn
    parse decode interpret
    format render print
    calculate compute evaluate estimate determine
    count number tally length size
    increase increment raise grow
    decrease decrement reduce lower shrink
    resize scale enlarge shrink
    cut crop trim clip truncate
    rotate turn spin
    flip mirror reverse invert transpose
    draw plot chart graph
    compress zip archive pack
    extract unzip unpack decompress
    enable activate engage
    disable deactivate disengage
    allow permit grant authorize give
    assign give allocate delegate
    approve accept agree
    reject deny decline refuse dismiss
    block ban forbid prevent disable
    lock secure protect
    restore recover undo revert rollback
    subscribe follow watch monitor track
    leave quit exit
    login authenticate signin logon
    logout signout
    buy purchase order acquire
    book reserve reservation
    pay payment charge checkout
    refund reimburse repay
    deposit fund
    fill refill replenish
    schedule plan later
    wait sleep delay
    choose pick select
    random sample shuffle
    suggest recommend propose
    predict forecast
    tag label mark flag
    contain include exist
    expire expiry timeout
    latest newest last recent
    first earliest oldest head top
    previous earlier past history prior
    current present today
    many multiple several bulk batch
    all every whole entire
    big large huge biggest largest maximum highest greatest
    small little smallest minimum lowest least
    average mean
    sum total
    unique distinct
    missing null blank empty
    same equal
    near nearby nearest closest
    common intersection overlap
    my myself me own self
    user person people account someone somebody
    member colleague coworker teammate employee staff participant
    owner author creator
    customer client buyer
    seller vendor supplier merchant
    company organization business firm
    team group
    permission access right privilege
    password credential secret
    price cost amount fee fare rate
    money cash fund balance
    invoice bill receipt
    discount coupon voucher promotion
    product item goods article
    stock inventory
    shipment delivery parcel package
    mail email message
    comment note remark
    review feedback rating
    chat conversation thread discussion channel
    meeting event appointment
    task job todo
    problem issue fault error bug defect failure
    image picture photo
    video movie film
    audio sound music song
    file document
    folder directory
    content body text
    text string
    name title
    link url address
    location place position address region area
    city town
    country nation
    car vehicle automobile
    trip travel journey
    route direction navigation
    distance far
    date day time
    duration period interval
    type kind category
    field attribute property column
    row record entry item element
    table sheet spreadsheet
    parent ancestor
    child sub nested
    version revision
    setting config configuration preference option
    limit quota cap threshold
    status state condition
    favorite bookmark
    color colour
    cat concatenate
    cd directory
    cp copy
    ls list
    mk make
    mv move
    rm remove
    avg average
    db database
    img image
    msg message
    pwd password
    qty quantity
    src source
    tmp temporary
"""

# Words that mean something else together, also with a few others between them.
PHRASES = """
    remove: take off, take out, take away, take down, take back, get rid, throw away, throw out
    enable: turn on, switch on
    disable: turn off, switch off, shut off
    stop: shut down, give up, no longer
    cancel: call off, back out
    login: log in, sign in, log on, log into
    logout: log out, sign out, log off
    register: sign up
    subscribe: sign up, opt in
    unsubscribe: opt out, stop getting, stop receiving
    create: set up, put together
    restore: bring back, put back, get back, roll back
    search: look up, look for, look through
    get: find out, pull up, bring up, look at
    calculate: work out, figure out
    fill: top up, top off
    sum: add up
    update: up date
    rename: change name, new name
    count: how many
    price: how much
    size: how big, how large
    duration: how long
    time: when
    location: where
    user: who
    member: who
    list: which, what are
    get: what, who, when, where, how
    exist: is there, are there
"""
