# Debian's Firefox, in which the page's tests run a second time.
apt_install firefox-esr fonts-inter
ln -s "$(command -v firefox-esr)" firefox
